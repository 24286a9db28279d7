"""Objects under `s3://`. The credentials and the endpoint are given outright, so no metadata service is asked."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ubp_platform.errors import UbpError
from ubp_platform.files import matches
from ubp_platform.remote.addresses import reaching, resolved
from ubp_platform.remote.piece import Piece

PART_BYTES = 64 << 20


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
        keys = [pattern] if pattern in listed else [key for key in listed if matches(key, pattern)]
    else:
        folder = f"{pattern}/".lstrip("/")
        keys = [key for key in listed if key.startswith(folder)]
    return {
        key.removeprefix(folder): Piece(
            f"s3://{bucket}/{key}",
            (key, listed[key]["ETag"]),
            partial(fetch, key),
            modified=listed[key]["LastModified"].timestamp(),
        )
        for key in keys
    }


def upload(files: Sequence[Path], address: str) -> None:
    """Into the folder at `address`. No object changes until the store has every byte of them all."""
    bucket, folder = _bucket_and_key(address)
    with reaching(address, "write to"), ExitStack() as if_failed:
        client, uploads = _client(), []
        for file in files:
            target = {"Bucket": bucket, "Key": f"{folder}/{file.name}".lstrip("/")}
            target["UploadId"] = client.create_multipart_upload(**target)["UploadId"]
            if_failed.callback(_abort, client, target)
            with file.open("rb") as opened:
                parts = [
                    {"PartNumber": number, "ETag": client.upload_part(**target, PartNumber=number, Body=body)["ETag"]}
                    for number, body in enumerate(iter(partial(opened.read, PART_BYTES), b""), 1)
                ]
            uploads.append(target | {"MultipartUpload": {"Parts": parts}})
        for finished in uploads:
            client.complete_multipart_upload(**finished)
        if_failed.pop_all()


def end_of(name: str, address: str, size: int) -> bytes | None:
    """The last bytes of an object in the folder. None if there is no such object, or if we may only write there."""
    bucket, folder = _bucket_and_key(address)
    with reaching(address, "write to"):
        client = _client()
        try:
            found = client.get_object(Bucket=bucket, Key=f"{folder}/{name}".lstrip("/"), Range=f"bytes=-{size}")
        except client.exceptions.ClientError as error:
            if error.response["Error"]["Code"] in ("NoSuchKey", "AccessDenied", "InvalidRange"):
                return None
            raise
        return bytes(found["Body"].read())


def _abort(client: Any, upload: dict[str, str]) -> None:
    with suppress(Exception):  # the failure that led here is the one to report
        client.abort_multipart_upload(**upload)


def _bucket_and_key(address: str) -> tuple[str, str]:
    bucket, _, key = resolved(address).partition("://")[2].partition("/")
    return bucket, key.strip("/")


def _client() -> Any:
    import boto3
    from botocore.config import Config

    options = Config(connect_timeout=10, retries={"mode": "standard"}, defaults_mode="legacy")
    options = options.merge(Config(request_checksum_calculation="when_required"))  # as parts must match their upload
    return boto3.Session().client("s3", config=options, **access())
