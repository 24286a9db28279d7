"""An older workspace is upgraded once, whoever opens it and whatever interrupts that."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import kills
import pytest
from filelock import FileLock
from support import as_dict, overwrite, same_vectors, unpacked

import ubp_platform
from ubp_platform.schema import FORMAT_VERSION

READ = """
import sys, ubp_platform
profiles = ubp_platform.open(sys.argv[1])
print(profiles.manifest["format_version"], profiles.vectors().sum())
print(profiles.predict("churn"), profiles.segments(3).clients)
"""


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(("name", "kills_at"), [("format-1", range(0, 24, 3)), ("format-2", range(0, 100, 13))])
def test_an_upgrade_that_is_killed_anywhere_is_finished_by_the_next_reader(name, kills_at, tmp_path):
    original, killed = unpacked(name, tmp_path / "original"), 0
    for survives in kills_at:
        old = original.copy(tmp_path / str(survives))
        killed += kills.is_killed(partial(old.ubp, "verify"), "/published/", survives)
        assert same_vectors(old.vectors(), original.vectors())
        assert ubp_platform.open(old.workspace).manifest["format_version"] == FORMAT_VERSION
        assert "damaged" not in old.ubp("verify").out and old.model().blocks
    upgraded = contents(old.workspace / "published")
    ubp_platform.open(old.workspace)
    assert killed > 3 and contents(old.workspace / "published") == upgraded


def test_a_reader_who_cannot_write_upgrades_a_mirror(tmp_path):
    if subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode:
        pytest.skip("a read-only mount needs a mount namespace")
    old = unpacked("format-2", tmp_path)
    script = 'mount --bind -o ro "$1" "$1" && "$2" -c "$3" "$1"'
    command = ["unshare", "-rm", "sh", "-c", script, "sh", old.workspace, sys.executable, READ]
    read_only = subprocess.run(command, capture_output=True, text=True)
    assert read_only.stdout.startswith("3 ") and old.json("manifest")["format_version"] == 2, read_only.stderr
    assert read_only.stdout == subprocess.check_output([sys.executable, "-c", READ, old.workspace], text=True)


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_write_protected_copy_opens_and_leaves_nothing_behind(name, tmp_path, monkeypatch):
    """In a user namespace of its own, not even root may ignore the files' modes."""
    if subprocess.run("unshare -U true", shell=True, capture_output=True).returncode:
        pytest.skip("it needs a user namespace")
    old = unpacked(name, tmp_path / "old")
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    subprocess.run(["chmod", "-R", "a-w", old.workspace], check=True)
    command = ["unshare", "-U", Path(sys.executable).with_name("ubp"), "verify"]
    said = subprocess.run(command, cwd=old.folder, capture_output=True, text=True)
    subprocess.run(["chmod", "-R", "u+w", old.workspace], check=True)
    assert said.returncode == 0 and not list(temporary.glob("ubp-*")), said.stderr
    assert "Older releases" not in said.stderr and "Older releases cannot open it" in old.ubp("versions").err


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_reader_does_not_wait_for_an_older_releases_run(name, tmp_path):
    old = unpacked(name, tmp_path)
    before, other = contents(old.workspace / "published"), FileLock(old.workspace / ".lock")
    with other:
        profiles = ubp_platform.open(old.workspace, old.config)
        assert same_vectors(as_dict(profiles.embeddings()), old.vectors()) and profiles.monitor().columns
    assert profiles.manifest["format_version"] == FORMAT_VERSION and contents(old.workspace / "published") == before


def test_damage_from_before_an_upgrade_stays_in_sight(tmp_path):
    old = unpacked("format-2", tmp_path)
    sound = (old.current / "embeddings.npy").read_bytes()
    overwrite(old.current / "embeddings.npy")
    assert (
        "embeddings.npy" in old.ubp("verify", expect=1).err and old.json("manifest")["format_version"] == FORMAT_VERSION
    )
    (old.current / "embeddings.npy").write_bytes(sound)
    old.ubp("verify")
