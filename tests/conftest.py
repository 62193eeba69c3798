import os
import shutil

import pytest
from hypothesis import settings

from grokops.api import mlflow_ui
from grokops.storage.location import Location
from grokops.study.optuna_mirror import OptunaMirror
from grokops.tracking.opening import writing
from tests import lab

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
# Commands under test start as a user's would, without what importing grokops has set here.
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_LOGGING_LEVEL"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session", autouse=True)
def no_reports_in_this_process():
    """A report takes longer than a tiny study. The commands under test still draw theirs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mlflow_ui, "log_report", lambda store, study_state: None)
        patch.setattr(mlflow_ui, "joint_report_files", lambda joint, rescored: {})
        yield


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Creating the databases takes seconds, so tests copy these."""
    folder = tmp_path_factory.mktemp("empty")
    with writing(Location.of(folder), "tests"):
        OptunaMirror(folder)
    return folder


@pytest.fixture
def store(empty_store, tmp_path):
    return shutil.copytree(empty_store, tmp_path / "store")


@pytest.fixture
def study_file(tmp_path):
    path = tmp_path / "tiny.toml"
    path.write_text(lab.BASE + lab.STAGES)
    return path


@pytest.fixture(scope="session")
def reference(empty_store, tmp_path_factory):
    """The tiny study, run undisturbed: its store, which no test may change, and its result."""
    folder = tmp_path_factory.mktemp("reference")
    (folder / "tiny.toml").write_text(lab.BASE + lab.STAGES)
    store = shutil.copytree(empty_store, folder / "store")
    return store, lab.study(folder / "tiny.toml", store)


@pytest.fixture
def finished(reference, tmp_path):
    """A store of one's own with the tiny study in it."""
    return shutil.copytree(reference[0], tmp_path / "finished")


@pytest.fixture
def old_store(tmp_path):
    """Of format 1: a finished study, a half-trained one, and a lone MLP run of 20 steps."""
    return lab.unpacked("store-1.tar.xz", tmp_path / "old")
