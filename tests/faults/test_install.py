"""Each way of installing, into a new environment that borrows only the dependencies from ours."""

import json
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests import lab

pytestmark = pytest.mark.slow
SHORT = ["run.steps=400", "seeds=[0]", "run.task.modulus=11"]


def call(*line, **options):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture
def source(tmp_path):
    """The tracked files as they stand, in a repository of their own."""
    folder = tmp_path / "source"
    for name in call(
        "git", "ls-files", "-co", "--exclude-standard", cwd=lab.ROOT
    ).stdout.splitlines():
        if (lab.ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(lab.ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        call("git", *words, cwd=folder)
    return folder


@pytest.mark.parametrize("way", ["wheel", "sdist", "git", "no compiler"])
def test_the_demo_runs_from_an_empty_folder(way, source, tmp_path):
    home, empty = tmp_path / "environment", tmp_path / "empty"
    empty.mkdir()
    call(sys.executable, "-m", "venv", "--without-pip", home)
    (site,) = home.glob("lib/python*/site-packages")
    (site / "borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )  # its own .pth files stay unread
    target, variables = source, lab.environment()
    if way in ("wheel", "sdist"):
        call(sys.executable, "-m", "build", "--no-isolation", f"--{way}", source)
        (target,) = (source / "dist").iterdir()
    elif way == "git":
        target = f"git+{source.as_uri()}"
    else:
        variables |= {"CC": "/nonexistent", "CXX": "/nonexistent"}
    offline = [
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--no-cache-dir",
        "--ignore-installed",
    ]
    call(home / "bin/python", "-m", "pip", "install", *offline, target, env=variables, cwd=empty)
    shutil.rmtree(source)

    where = call(home / "bin/python", "-c", "import grokops; print(grokops.__file__)", cwd=empty)
    assert where.stdout.startswith(str(site))
    done = call(home / "bin/grokops", "study", "demo", *SHORT, "--json", cwd=empty)
    assert [stage["name"] for stage in json.loads(done.stdout)["stages"]] == [
        "dimension",
        "strength",
        "start",
    ]
    said = (
        "Using the torch engine (not native: it was not built"
        if way == "no compiler"
        else "Using the native"
    )
    assert said in done.stderr
