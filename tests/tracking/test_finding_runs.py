from collections import Counter

import pytest

import grokops
from tests import lab


def test_runs_are_listed_with_typed_settings_and_filtered(reference):
    store, study = reference
    every = grokops.runs(store).set_index("run_id")
    expected = study.runs.set_index("run_id")
    assert len(every) == lab.DISTINCT_RUNS
    assert every["grok_step"].to_dict() == expected["grok_step"].to_dict()
    assert (every["regularizer.d_star"].dtype, every["optimizer.lr"].dtype) == ("Int64", "float64")
    where = {
        "regularizer": None,
        "seed": [2, 3],
        "studies": "tiny",
        "optimizer.betas": (0.9, 0.999),
    }
    assert grokops.runs(store, where)[["arm", "seed"]].values.tolist() == [["baseline", 2]]
    none = grokops.runs(store, {"optimizer": {"lr": 1}})
    assert none.empty and "regularizer.d_star" in none
    with pytest.raises(grokops.InputError, match=r"did you mean optimizer\.weight_decay"):
        grokops.runs(store, {"weight_decay": 1})
    with pytest.raises(grokops.InputError, match=r"values are like 0\.01"):
        grokops.runs(store, {"optimizer.lr": "0.01"})


def test_an_empty_store_has_columns_and_no_rows(store):
    found = grokops.runs(store, {"status": "grokked"})
    assert found.empty and {"run_id", "grok_step", "optimizer.lr"} <= {*found}


def test_an_id_may_be_shortened_until_it_is_ambiguous(reference):
    store, study = reference
    ids = dict(zip(study.runs["run_id"], study.runs["spec_hash"], strict=True))
    run_id, spec_hash = next(iter(ids.items()))
    assert grokops.load_run(run_id[:8].upper(), store).run_id == run_id
    assert grokops.load_run(spec_hash[:8], store).run_id == run_id
    ((start, count),) = Counter(spec_hash[0] for spec_hash in ids.values()).most_common(1)
    assert count > 1
    with pytest.raises(grokops.InputError) as refusal:
        grokops.load_run(start, store)
    assert all(i in str(refusal.value) for i in ids if ids[i].startswith(start))
    with pytest.raises(grokops.InputError, match="has no run"):
        grokops.load_run("", store)
