"""A study's tables, as text that any format can lay out."""

from grokops.reports.tables.conclusions import headline_table, ranking_table
from grokops.reports.tables.stages import stage_table
from grokops.reports.tables.table import Table
from grokops.study.standing import Standing


def study_tables(standing: Standing) -> list[Table]:
    """The stages in order, then the conclusions."""
    stages = [stage_table(standing, stage) for stage in standing.stages.values()]
    return [t for t in (*stages, ranking_table(standing), headline_table(standing)) if t]
