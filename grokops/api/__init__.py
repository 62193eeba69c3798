"""The Python API. Each command is a thin call into this package."""

lazy from grokops.api.listing import runs
lazy from grokops.api.reading import load_run, load_study
lazy from grokops.api.results import RunResult, StudyResult
lazy from grokops.api.training import run, run_study

__all__ = ["RunResult", "StudyResult", "load_run", "load_study", "run", "run_study", "runs"]
