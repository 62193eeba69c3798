"""Keeping a store small and a run's start quick, without losing anything."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from sqlalchemy import Column, Integer, create_engine

from grokops.api.archives import export_study, import_studies
from grokops.execution import scheduler
from grokops.storage.location import Location, sqlite_uri
from grokops.tracking import runs
from grokops.tracking.opening import writing
from tests import lab

EVERY_ROW = "SELECT * FROM metrics ORDER BY run_uuid, key, step, timestamp"
LONG = {"eval_every": 1, "steps": 135, "optimizer.lr": 1e-4}  # too slow to grok


def curve_rows(store, result):
    query = f"SELECT key, step, value FROM metrics WHERE run_uuid = '{result.run_id}'"
    return sorted(row for row in lab.sql(store / "mlflow.db", query) if row[0] in result.curve)


def test_a_run_has_the_same_thinned_rows_however_it_was_trained(store, tmp_path, monkeypatch):
    pieced = shutil.copytree(store, tmp_path / "pieced")
    late = LONG | {"regularizer": lab.GEOMDR | {"start": 104}}
    straight = lab.run(lab.tiny(**late), store)
    rows = curve_rows(store, straight)
    for key in ("train/acc", "test/loss", "effective_dim/layer1"):
        assert [step for name, step, _ in rows if name == key] == list(range(136))
    for key in ("weight_norm", "entropy_rank/layer0", "reg/lambda"):
        assert [step for name, step, _ in rows if name == key] == [*range(101), 110, 120, 130]
    assert straight.curve["weight_norm"].count() == 136

    lab.run(lab.tiny(**late | {"steps": 104, "regularizer": None}), pieced)
    lab.run(lab.tiny(**late | {"steps": 113}), pieced)
    monkeypatch.setattr(scheduler, "SEGMENT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        lab.run(lab.tiny(**late), pieced, lab.Inline(interrupt_after=4))
    resumed = lab.run(lab.tiny(**late), pieced)
    assert lab.client_of(pieced).get_run(resumed.run_id).data.tags["forked_from"]
    assert curve_rows(pieced, resumed) == rows
    lab.assert_tidy(pieced)


def test_an_imported_run_has_the_rows_of_the_original(store, tmp_path):
    other = shutil.copytree(store, tmp_path / "other")
    settings = lab.TINY | {"eval_every": 1, "steps": 112, "optimizer": {"lr": 1e-4}}
    del settings["seed"]
    stage = {"name": "d", "set": {"regularizer": lab.GEOMDR}}
    lab.study({"name": "long", "seeds": [1], "run": settings, "stages": [stage]}, store)
    export_study(Location.of(store), "long", {}, tmp_path / "long.zip", slim=False, minimal=True)
    import_studies(Location.of(other), [tmp_path / "long.zip"], adopt=False)
    query = "SELECT key, step, value FROM metrics WHERE key LIKE '%/%' ORDER BY 1, 2, 3"
    assert lab.sql(other / "mlflow.db", query) == lab.sql(store / "mlflow.db", query) != []


@pytest.mark.slow
def test_a_new_database_is_mlflows_own_but_for_the_order_of_its_metrics(store, tmp_path):
    SqlAlchemyStore(sqlite_uri(tmp_path / "stock.db"), tmp_path.as_uri()).engine.dispose()
    query = "SELECT name, sql FROM sqlite_master WHERE sql NOT NULL"
    ours, stock = (
        {name: sorted(sql.replace(",", " ").split()) for name, sql in lab.sql(path, query)}
        for path in (store / "mlflow.db", tmp_path / "stock.db")
    )
    assert ours.keys() == stock.keys()
    assert {name for name in ours if ours[name] != stock[name]} == {
        "metrics",
        "index_metrics_run_uuid",
        "index_metrics_run_uuid_key_step",
    }
    for condition in ("", "AND key = 'a'", "AND key = 'a' AND step IN (1, 2)"):
        query = f"EXPLAIN QUERY PLAN SELECT * FROM metrics WHERE run_uuid = 'x' {condition}"
        assert "USING PRIMARY KEY" in lab.sql(store / "mlflow.db", query)[0][-1]


def test_a_stored_table_is_packed_whole_and_can_still_be_migrated(old_store):
    path = old_store / "mlflow.db"
    size = "SELECT sum(pgsize) FROM dbstat JOIN sqlite_master USING (name) WHERE tbl_name='metrics'"
    rows, ((before,),) = lab.sql(path, EVERY_ROW), lab.sql(path, size)
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE VIEW mine AS SELECT * FROM metrics")
    with writing(Location.of(old_store), "a test"):
        assert lab.sql(path, EVERY_ROW) == rows
        assert lab.sql(path, "SELECT count(*) FROM mine") == [(len(rows),)]
        assert lab.sql(path, size)[0][0] < before / 2.5  # some pages of so small a table are empty
        lab.sql(path, "DROP VIEW mine")

    # These are the kinds of change that MLflow's migrations have made to this table so far.
    engine = create_engine(sqlite_uri(path))
    with engine.begin() as connection:
        operations = Operations(MigrationContext.configure(connection))
        operations.drop_index("index_metrics_run_uuid_key_step", table_name="metrics")
        with operations.batch_alter_table("metrics", recreate="always") as batch:
            batch.add_column(Column("new", Integer, nullable=False, server_default="7"))
            batch.drop_constraint("metric_pk", type_="primary")
            batch.create_primary_key("metric_pk", ["key", "timestamp", "step", "run_uuid", "new"])
        operations.drop_index("index_metrics_run_uuid", table_name="metrics")
    engine.dispose()
    assert lab.sql(path, EVERY_ROW) == [(*row, 7) for row in rows]
    assert lab.sql(path, "PRAGMA integrity_check") == [("ok",)]


def test_a_lone_run_reads_only_its_relatives_and_the_runs_left_running(store, monkeypatch):
    relative, abandoned, _ = (lab.run(lab.tiny(steps=3, seed=seed), store) for seed in (1, 2, 3))
    lab.client_of(store).update_run(abandoned.run_id, "RUNNING")
    read, original = set(), runs.StoredRun

    def noted(store, entity, known):
        read.add(entity.info.run_id)
        return original(store, entity, known)

    monkeypatch.setattr(runs, "StoredRun", noted)
    new = lab.run(lab.tiny(steps=5, regularizer=lab.GEOMDR), store)
    assert read == {relative.run_id, abandoned.run_id, new.run_id}
    lab.assert_tidy(store)


@pytest.mark.slow
def test_the_worker_starts_before_mlflow_is_loaded(store):
    script = """
import sys
from grokops.cli import main
from grokops.execution.pools import LocalPool
LocalPool.start_early = lambda _: sys.exit(str({"mlflow", "torch"} & sys.modules.keys()))
main()
"""
    line = [sys.executable, "-c", script, "run", "steps=1", "--store", store]
    assert subprocess.run(line, capture_output=True, text=True).stderr.endswith("\nset()\n")
