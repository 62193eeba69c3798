"""Storing the embedded database's metrics in a quarter of the space.

As MLflow creates the table, SQLite keeps each row four times: in the table, in its primary key and
in two indexes. Here the table itself is ordered by run, key and step, so it serves as all four.
Every column, constraint and index keeps its name and meaning, as MLflow's migrations expect.
"""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path

from grokops.tracking.deleting import shrink

log = logging.getLogger("grokops")

_MLFLOWS_KEY = 'PRIMARY KEY ("key", timestamp, step, run_uuid, value, is_nan)'
_OUR_KEY = 'PRIMARY KEY (run_uuid, "key", step, timestamp, value, is_nan)'
_NEEDLESS_INDEXES = ("index_metrics_run_uuid", "index_metrics_run_uuid_key_step")


def pack_metrics(path: Path) -> None:
    """Rebuild the table if it is still as MLflow made it. One transaction keeps every row."""
    with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
        query = "SELECT name, sql FROM sqlite_master WHERE tbl_name = 'metrics' AND sql NOT NULL"
        statements = dict(database.execute(query))
        if _MLFLOWS_KEY not in (table := statements.pop("metrics", "")):
            return
        if has_rows := database.execute("SELECT 1 FROM metrics LIMIT 1").fetchall():
            log.info(f"Packing the metrics of {path} into less space. This happens once.")
        columns = table.replace(_MLFLOWS_KEY, _OUR_KEY).partition("(")[2]
        # An index with a condition that is never true stays empty.
        indexes = (
            f"{sql} WHERE 0" if name in _NEEDLESS_INDEXES else sql
            for name, sql in statements.items()
        )
        try:
            database.executescript(
                f"""
                PRAGMA legacy_alter_table = ON;  -- or a user's view of the table stops the rename
                BEGIN IMMEDIATE;
                CREATE TABLE packed_metrics ({columns} WITHOUT ROWID;
                INSERT INTO packed_metrics SELECT * FROM metrics ORDER BY run_uuid, key, step;
                DROP TABLE metrics;
                ALTER TABLE packed_metrics RENAME TO metrics;
                {";".join(indexes)};
                COMMIT;
                """
            )
        except sqlite3.OperationalError as error:  # such as a disk without room for the copy
            log.warning(f"The metrics of {path} stay as they are for now ({error}).")
            return
    if has_rows:
        shrink(path)
