"""Real servers on loopback, for the tests of databases and object stores."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import sqlalchemy as sa
from support import HANG_SECONDS

PASSWORD = "s3cr@t/pass"  # it needs quoting in an address
AS_USER = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL does not run as root


def program(name):
    """`.ci/run` installs the servers and names their folder, so there they are never skipped."""
    if folder := os.environ.get("SERVERS_BIN"):
        return str(Path(folder, name))
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(command, connect, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as server:
        try:
            for _ in range(10 * HANG_SECONDS):
                assert server.poll() is None, f"{command} stopped"
                with suppress(OSError, sa.exc.OperationalError), connect():
                    break
                time.sleep(0.1)
            yield
        finally:
            server.terminate()


@contextmanager
def data_folder():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        yield Path(folder)


def engine_of(driver, user, password, port, database=None):
    url = sa.URL.create(driver, user, password, "127.0.0.1", port, database)
    return sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")


@contextmanager
def postgres():
    """Yields an engine, and the address for the settings."""
    with data_folder() as folder:
        (folder / "password").write_text(PASSWORD)
        create = [program("initdb"), "data", "-U", "shop", "-A", "password", "--pwfile", "password", "-E", "UTF8", "-N"]
        subprocess.run(create, check=True, capture_output=True, cwd=folder, **AS_USER)
        port = free_port()
        engine = engine_of("postgresql+psycopg2", "shop", PASSWORD, port, "postgres")
        serve = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        with running(serve, engine.connect, cwd=folder, **AS_USER):
            yield engine, f"postgresql://shop:${{DB_PASSWORD}}@127.0.0.1:{port}/postgres"


@contextmanager
def mysql():
    with data_folder() as folder:
        mysqld = [program("mysqld"), "--no-defaults", f"--datadir={folder}/data"]
        subprocess.run([*mysqld, "--initialize-insecure"], check=True, capture_output=True, cwd=folder, **AS_USER)
        root = engine_of("mysql+pymysql", "root", None, port := free_port())
        serve = [*mysqld, "--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket", "--mysqlx=off"]
        with running(serve, root.connect, cwd=folder, **AS_USER):
            with root.connect() as connection:
                for sql in (
                    "create database shop",
                    f"create user shop identified by '{PASSWORD}'",
                    "grant all on shop.* to shop",
                ):
                    connection.exec_driver_sql(sql)
            yield (
                engine_of("mysql+pymysql", "shop", PASSWORD, port, "shop"),
                f"mysql://shop:${{DB_PASSWORD}}@127.0.0.1:{port}/shop",
            )


@contextmanager
def object_store():
    """Yields its endpoint."""
    port = free_port()
    serve = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with running(serve, lambda: socket.create_connection(("127.0.0.1", port))):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def webhook(*statuses):
    """Yields its address, and a list that fills with each post's headers and body. The last status is repeated."""
    posts = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((dict(self.headers), json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(statuses[min(len(posts), len(statuses)) - 1])
            self.send_header("Location", self.path)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", posts
        finally:
            server.shutdown()
