import shutil

import pytest

from tests import lab
from tests.faults.processes import LONG


@pytest.fixture(autouse=True)
def state_home(tmp_path_factory, monkeypatch):
    """`grokops ui` keeps its tokens here, and not in the home folder of whoever runs the tests."""
    monkeypatch.setenv("XDG_STATE_HOME", str(folder := tmp_path_factory.mktemp("state")))
    monkeypatch.delenv("MLFLOW_TRACKING_TOKEN", raising=False)
    return folder


@pytest.fixture(scope="session")
def undisturbed(empty_store, tmp_path_factory):
    """The contents and the result of the longer tiny study, when nothing goes wrong."""
    folder = tmp_path_factory.mktemp("undisturbed")
    (folder / "tiny.toml").write_text(lab.BASE + lab.STAGES)
    store = shutil.copytree(empty_store, folder / "store")
    result = lab.study(folder / "tiny.toml", store, overrides=LONG)
    return lab.contents(store), result
