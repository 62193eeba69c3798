"""The results in studies/results."""

import pytest

from grokops.archive.reading import open_archive
from tests.lab import ROOT

RESULTS = ROOT / "studies/results"


def test_they_stay_small():
    files = [path for path in RESULTS.rglob("*") if path.is_file()]
    assert 0 < sum(path.stat().st_size for path in files) < 50e6


@pytest.mark.parametrize("folder", sorted(RESULTS.iterdir()), ids=lambda folder: folder.name)
def test_each_opens_whole(folder):
    with open_archive(folder) as archive:
        assert len(archive) == len(list((folder / "runs").iterdir())) > 0
