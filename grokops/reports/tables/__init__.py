"""A study's tables, as text that any format can lay out."""

from grokops.reports.tables.conclusions import headline_table, ranking_table
from grokops.reports.tables.stages import stage_table
from grokops.reports.tables.table import Table
from grokops.study.state import StudyState


def study_tables(study_state: StudyState) -> list[Table]:
    """Return the stages' tables in order, then the ranking if there is one, then the headline."""
    stages = [stage_table(study_state, stage) for stage in study_state.stages.values()]
    return [t for t in (*stages, ranking_table(study_state), headline_table(study_state)) if t]
