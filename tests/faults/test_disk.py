"""A full and a read-only file system, mounted where only the command under test sees them."""

import shlex
import subprocess

import pytest

from tests import lab

PRIVATE = ["unshare", "--map-root-user", "--mount"]
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _needs_mount_namespaces():
    if subprocess.run(shlex.join([*PRIVATE, "true"]), shell=True, capture_output=True).returncode:
        pytest.skip("this system gives no private mounts")


def mounted(setup, afterwards="true"):
    return [*PRIVATE, "sh", "-c", f'{setup} && "$@"; code=$?; {afterwards}; exit $code', "sh"]


@pytest.mark.parametrize("spare_kb", [20, 400, 1500])
def test_a_full_disk(store, study_file, tmp_path, reference, spare_kb):
    small, after = tmp_path / "small", tmp_path / "after"
    small.mkdir()
    size = sum(path.stat().st_size for path in store.iterdir()) // 1024 + spare_kb
    setup = f"mount -t tmpfs -o size={size}k tmpfs {small} && cp -r {store}/. {small}"
    prefix = mounted(setup, f"cp -r {small} {after}")
    message = lab.command("study", study_file, "--store", small, prefix=prefix, code=1).stderr
    assert "No space left" in message or "disk is full" in message
    lab.study(study_file, after)
    assert lab.contents(after) == lab.contents(reference[0])
    lab.assert_tidy(after)


def test_a_read_only_store_can_be_read_and_not_written(finished, study_file):
    prefix = mounted(f"mount --bind {finished} {finished} && mount -o remount,ro,bind {finished}")
    where = (study_file, "--store", finished)
    assert "Read-only file system" in lab.command("study", *where, prefix=prefix, code=1).stderr
    assert lab.command_json("status", *where, prefix=prefix)["finished"]
    lab.study(study_file, finished, executor := lab.Inline())
    assert executor.jobs == 0
