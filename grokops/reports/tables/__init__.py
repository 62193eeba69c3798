"""A study's tables, as text that any format can lay out."""

from grokops.reports.joint import JointStudy
from grokops.reports.tables.conclusions import headline_table, ranking_table
from grokops.reports.tables.joint import joint_table
from grokops.reports.tables.stages import stage_table
from grokops.reports.tables.table import Table
from grokops.study.state import StudyState


def study_tables(study_state: StudyState) -> list[Table]:
    """Return the stages' tables in order, then any that rank the methods, then the headline."""
    stages = [stage_table(study_state, stage) for stage in study_state.stages.values()]
    rankings = [ranking_table(study_state)]
    if study_state.record.study.reference:
        rankings.append(joint_table(JointStudy.of(study_state)))
    return [table for table in (*stages, *rankings, headline_table(study_state)) if table]
