"""The Makefile's environment, and the code that must also run on a GPU image's Python."""

import shutil
import subprocess
import sys
import tomllib
from fnmatch import fnmatch
from pathlib import Path

import pytest

from tests.lab import ROOT


@pytest.fixture
def make(tmp_path):
    """In a checkout whose `.venv` is of another Python."""
    for name in ("Makefile", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/created").touch()
    (tmp_path / ".venv/bin/python").symlink_to(shutil.which("false"))
    return lambda python: subprocess.run(
        ["make", ".venv/created", f"PYTHON={python}"], cwd=tmp_path, capture_output=True, text=True
    )


def test_make_says_which_python_it_needs_and_keeps_the_old_environment(make, tmp_path):
    done = make("false")
    assert done.returncode and "needs Python 3.15" in done.stderr
    assert (tmp_path / ".venv/created").exists()


def test_make_rebuilds_an_environment_of_another_python(make, tmp_path):
    assert make(sys.executable).returncode == 0
    version = subprocess.check_output([tmp_path / ".venv/bin/python", "--version"], text=True)
    assert version.startswith("Python 3.15")


def test_ruff_holds_all_that_the_gpu_check_imports_to_python_3_12():
    script = (
        "import sys, benchmarks.gpu; "
        "print(*(getattr(module, '__file__', '') for module in list(sys.modules.values())))"
    )
    files = map(
        Path, subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    )
    ours = [str(file.relative_to(ROOT)) for file in files if file.is_relative_to(ROOT)]
    ours = [file for file in ours if file.startswith(("grokops/", "benchmarks/"))]
    held = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]
    patterns = []
    for pattern in held["per-file-target-version"]:
        head, _, rest = pattern.partition("{")
        choices, _, tail = rest.partition("}")
        patterns += [head + choice + tail for choice in choices.split(",")]
    assert len(ours) > 20
    assert [file for file in ours if not any(fnmatch(file, p) for p in patterns)] == []


def test_the_gpu_check_needs_only_torch_numpy_and_pydantic():
    """Python 3.12 has no lazy imports, so it also loads what this Python would put off."""
    script = (
        "import sys; sys.set_lazy_imports_filter(lambda *_: False); "
        "sys.modules.update(dict.fromkeys(['safetensors', 'mlflow', 'optuna', 'pandas'])); "
        "import benchmarks.gpu"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
