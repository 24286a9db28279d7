import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import polars as pl
import pytest
from support import ROOT


def test_the_exact_command_runs_from_a_wheel_outside_the_checkout(fresh, tmp_path):
    """The log here also has an empty table and a missing one."""
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT], check=True)
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *tmp_path.glob("*.whl")], check=True
    )
    # Borrow the dependencies. A path in a .pth file brings no other .pth file along, so the checkout stays out.
    [packages] = (tmp_path / "env/lib").glob("*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    script = Path(shutil.copy(Path(sys.executable).with_name("dagster"), python.parent))
    script.write_text(f"#!{python}\n" + script.read_text().split("\n", 1)[1])
    where = subprocess.check_output([python, "-c", "import dbt_like_sql; print(dbt_like_sql.__file__)"], text=True)
    assert where.startswith(str(packages))

    fresh.edit(lambda name, rows: rows.clear() if name == "add_to_cart" else rows)
    (fresh.log / "search_query.parquet").unlink()
    (fresh.workspace / "dagster/dagster.yaml").unlink()
    environment = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    command = ["dagster", "asset", "materialize", "--select", "final_embedding", "--config-json"]
    command.append(json.dumps({"resources": {"settings": {"config": {"seed": 7, "refit": False}}}}))
    done = subprocess.run(command, cwd=fresh.folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "no any_cart task" in done.stderr and "The work is done by run" in done.stderr
    assert "a mean AUROC of" in done.stderr
    assert fresh.json("model/model")["settings"]["seed"] == 7  # the child run got it
    assert "max_concurrent_runs" in (fresh.workspace / "dagster/dagster.yaml").read_text()
    assert len(fresh.vectors()) == 350 == len(pl.read_parquet(fresh.current / "embeddings.parquet"))


def test_the_defaults_leave_other_programs_folders_and_choices_alone(tmp_path):
    def defaults(program, *arguments):
        (tmp_path / program).write_text(
            "import os; print(os.environ.get('DAGSTER_MODULE_NAME'), 'DAGSTER_HOME' in os.environ)"
        )
        return subprocess.check_output([sys.executable, program, *arguments], text=True).split()

    assert defaults("dagster") == ["None", "False"]
    (tmp_path / "ubp.toml").touch()
    assert defaults("other") == ["None", "False"]
    assert defaults("dagster", "-m", "mine") == ["None", "True"]
    assert defaults("dagster") == ["ubp_platform.definitions", "True"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere PyPI's build is the CPU one")
@pytest.mark.parametrize(
    ("pip_settings", "has_gpu", "takes_cpu_index"),
    [("global.cert='x'", False, True), ("global.index-url='x'", False, False), ("", True, False)],
)
def test_make_takes_pytorchs_cpu_index_only_with_no_gpu_and_no_index(pip_settings, has_gpu, takes_cpu_index, tmp_path):
    """The two programs are stand-ins, since a test may not download."""
    (programs := tmp_path / ".venv/bin").mkdir(parents=True)
    scripts = {
        "pip": f'case $1 in show) exit 1;; config) echo "{pip_settings}";; *) echo "$@" >> asked;; esac',
        "nvidia-smi": f"exit {int(not has_gpu)}",
    }
    for name, script in scripts.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    Path("pyproject.toml").touch()
    subprocess.run(["make", "--file", ROOT / "Makefile", ".venv/installed"], check=True)
    assert Path("asked").read_text().startswith("install --quiet --upgrade pip")
    assert ("download.pytorch.org/whl/cpu" in Path("asked").read_text()) == takes_cpu_index


def test_the_image_is_given_every_file_that_it_copies():
    given = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    copies = [line.split()[1:-1] for line in (ROOT / "Dockerfile").read_text().splitlines() if line.startswith("COPY")]
    assert {Path(file).parts[0] for files in copies for file in files} == given
