import os
import subprocess
import sys
import zipfile

import loky
import pytest

from grokops.training import worker
from tests import lab

pytestmark = pytest.mark.slow
CAPPED = ["sh", "-c", 'ulimit -d 1000000 && exec "$@"', "sh"]  # 1 GB of data


def refusal(folder, *words):
    message = lab.command(*words, prefix=CAPPED, cwd=folder, code=2).stderr
    assert not (folder / "mlruns").exists()
    return message


def test_oversized_specs(tmp_path):
    assert "1024" in refusal(tmp_path, "run", "task.name=add", "task.modulus=1000000007")
    assert "2048" in refusal(tmp_path, "run", "model.width=1000000000")
    axes = [
        f"stages.start.grid.{key}={list(range(1, 1001))}"
        for key in ("steps", "replica", "eval_every")
    ]
    assert "limit is 2,000" in refusal(tmp_path, "study", "demo", *axes)


def test_oversized_files(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(8 * 2**30)
    assert "64 MB" in refusal(tmp_path, "run", "task.name=table", "task.path=huge.csv")
    archive = zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("study.json", "w") as member:
        for _ in range(1100):
            member.write(bytes(2**20))
    assert "512 MB" in refusal(tmp_path, "import", "bomb.zip")


def test_a_process_pool_without_a_main_guard_is_told_the_cause(store, tmp_path):
    (tmp_path / "script.py").write_text(
        "import concurrent.futures, grokops\n"
        "with concurrent.futures.ProcessPoolExecutor(1) as pool:\n"
        f"    grokops.run({{'steps': 1}}, {str(store)!r}, executor=pool)\n"
    )
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert 'if __name__ == "__main__"' in done.stderr.splitlines()[-1]


def test_a_worker_that_keeps_much_memory_is_not_restarted():
    keep = "import os, time; os.kept = bytearray(b'x') * 400_000_000; time.sleep(1.1)"
    with loky.ProcessPoolExecutor(1, env=worker.environment()) as pool:
        first = pool.submit(os.getpid).result()
        pool.submit(exec, keep, {}).result()
        assert pool.submit(os.getpid).result() == first
