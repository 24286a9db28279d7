"""Objects under `s3://`. The credentials and the endpoint are given outright, so no metadata service is asked."""

import os
import re
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from ubp_platform.errors import UbpError
from ubp_platform.remote.addresses import reaching, resolved
from ubp_platform.remote.piece import Piece


def access() -> dict[str, str]:
    """Under boto3's names."""
    keys = {name.lower(): os.environ.get(name, "") for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    if not all(keys.values()):
        raise UbpError("An s3:// address needs the environment variables AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    token = {"aws_session_token": os.environ["AWS_SESSION_TOKEN"]} if os.environ.get("AWS_SESSION_TOKEN") else {}
    return keys | token | {"region_name": region, "endpoint_url": endpoint or f"https://s3.{region}.amazonaws.com"}


def objects(address: str) -> dict[str, Piece]:
    """What a key, a folder or a glob stands for, each by the part of its key below the folder."""
    bucket, pattern = _bucket_and_key(address)
    prefix = re.split(r"[*?\[]", pattern)[0]
    with reaching(address, "read"):
        client = _client()
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        listed = {each["Key"]: each for page in pages for each in page.get("Contents", [])}

    def fetch(key: str, folder: Path) -> Path:
        # A folder such as `day=2024-03-01` is a column of the Parquet files in it.
        file = folder.joinpath(*(part for part in key.split("/")[:-1] if "=" in part), Path(key).name)
        file.parent.mkdir(parents=True, exist_ok=True)
        with reaching(address, "read"):
            client.download_file(bucket, key, str(file))
        return file

    if pattern in listed or pattern != prefix:
        folder = prefix[: prefix.rfind("/") + 1]
        keys = [pattern] if pattern in listed else [key for key in listed if fnmatchcase(key, pattern)]
    else:
        folder = f"{pattern}/".lstrip("/")
        keys = [key for key in listed if key.startswith(folder)]
    return {
        key.removeprefix(folder): Piece(f"s3://{bucket}/{key}", listed[key]["ETag"], partial(fetch, key))
        for key in keys
    }


def upload(file: Path, address: str) -> None:
    """Into the folder at `address`. A store shows the old object until the new one is whole."""
    bucket, folder = _bucket_and_key(address)
    with reaching(address, "write to"):
        _client().upload_file(str(file), bucket, f"{folder}/{file.name}".lstrip("/"))


def _bucket_and_key(address: str) -> tuple[str, str]:
    bucket, _, key = resolved(address).partition("://")[2].partition("/")
    return bucket, key.strip("/")


def _client() -> Any:
    import boto3
    from botocore.config import Config

    options = Config(connect_timeout=10, retries={"mode": "standard"}, defaults_mode="legacy")
    return boto3.Session().client("s3", config=options, **access())
