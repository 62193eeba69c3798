"""A study's tables, as text that any format can lay out."""

from grokops.reports.joint import JointStudy
from grokops.reports.question import Question
from grokops.reports.tables.conclusions import headline_tables, lag_table
from grokops.reports.tables.joint import joint_tables
from grokops.reports.tables.stages import detailed_stages, stage_table
from grokops.reports.tables.table import Table
from grokops.study.state import StudyState


def opening_tables(study_state: StudyState) -> list[Table]:
    """Return the tables that hold the study's finding, the most telling first."""
    question = Question(study_state)
    tables = [lag_table(question)] if question.asks_for_lag else []
    tables += [stage_table(question, stage) for stage in question.sweeps]
    tables += headline_tables(question)
    if question.study.reference:
        tables += joint_tables(JointStudy.of(study_state))
    return [table for table in tables if table.rows]


def headline_table(study_state: StudyState) -> Table:
    """Return the one table that best sums the study up."""
    return next(iter(opening_tables(study_state)), Table("No results yet"))


def stage_tables(study_state: StudyState) -> list[Table]:
    """Return the tables of the stages that the opening tables leave out."""
    question = Question(study_state)
    return [stage_table(question, stage) for stage in detailed_stages(question)]
