"""What users' methods get wrong, and what they must not be able to disturb."""

import random
import sys

import numpy as np
import optuna
import pytest
import torch

import grokops
from grokops.execution import scheduler
from grokops.training.jobs import Advance, Job, Segment
from grokops.training.segments import advance
from tests import lab


def penalty(folder, body, head=""):
    folder.mkdir(exist_ok=True)
    (folder / "m.py").write_text(
        f"import grokops, sys, torch\n{head}\nclass M(grokops.Regularizer):\n"
        f"    def penalty(self, hidden, state):\n        h = hidden[-1]\n        {body}\n"
    )
    return {"kind": f"{folder}/m.py:M"}


def train(method, steps=300):
    spec = lab.tiny(regularizer=method, steps=steps, grok={"tail": 300})
    return advance(Job((Segment(spec),)))[0]


@pytest.mark.parametrize(
    "value",
    [
        "h.detach().square().mean()",
        "torch.tensor(h.detach().numpy().std())",
        "torch.linalg.matrix_rank(h).float()",
        "h.sign().mean()",
        "torch.tensor(float('nan'))",
    ],
)
def test_a_penalty_without_a_gradient_fails_with_the_cause(tmp_path, value):
    assert "gradient" in train(penalty(tmp_path, f"return {value}")).traceback.splitlines()[-1]


@pytest.mark.parametrize(
    "body",
    [
        "state['on'] = not state.get('on'); return h.mean() if state['on'] else torch.zeros(())",
        "g, = torch.autograd.grad(h.norm(), hidden[0], create_graph=True); return g.norm()",
    ],
)
def test_a_penalty_may_rest_on_some_steps_or_differentiate_the_layers(tmp_path, body):
    result = train(penalty(tmp_path, body), steps=20)
    assert isinstance(result, Advance), result.traceback
    assert result.curve["step"].tolist() == [0, 10, 20]


@pytest.mark.parametrize(
    ("keep", "message"), [("state[0] = h", "a key must be text"), ("state['a'] = [h]", "is list")]
)
def test_what_could_not_come_back_is_refused_at_the_first_step(tmp_path, keep, message):
    assert message in train(penalty(tmp_path, f"{keep}; return h.mean()"), steps=1).traceback


def test_what_is_kept_comes_back_as_it_was(tmp_path, store, monkeypatch):
    body = (
        "state or state.update({'z/:': 2**60 + 1, 'a': 0.1, 'm': torch.ones(2).bfloat16()}); "
        "assert [(k, type(v)) for k, v in state.items()] == "
        "[('z/:', int), ('a', float), ('m', torch.Tensor)]; "
        "assert (state['z/:'], state['a'], state['m'].dtype) == (2**60 + 1, 0.1, torch.bfloat16); "
        "return h.mean()"
    )
    monkeypatch.setattr(scheduler, "SEGMENT_SECONDS", 0)
    spec = lab.tiny(regularizer=penalty(tmp_path, body), steps=30)
    assert lab.run(spec, store, executor := lab.Inline()).steps == 30
    assert executor.jobs == 3


def helped(folder, scale, head="import helper"):
    method = penalty(folder, "import helper; return helper.SCALE * (1 + 1e-9 * h.mean())", head)
    (folder / "helper.py").write_text(f"SCALE = {scale}")
    return method


def test_each_folder_has_its_own_helper(tmp_path):
    methods = [helped(tmp_path / str(n), n, head=f"import helper  # {n}") for n in (1, 2)]
    seen = [train(method, steps=1).curve["reg/penalty"][0] for method in (*methods, methods[0])]
    assert seen == [1, 2, 1]
    assert "helper" not in sys.modules


def test_copies_of_a_method_with_different_helpers_do_not_share_runs(tmp_path, store):
    first, same, other = (helped(tmp_path / n, s) for n, s in (("a", 1), ("b", 1), ("c", 2)))
    ids = {lab.run(lab.tiny(regularizer=m, steps=1), store).run_id for m in (first, same)}
    assert len(ids) == 1
    assert lab.run(lab.tiny(regularizer=other, steps=1), store).run_id not in ids


def test_sys_exit_is_an_error_and_not_a_silent_end(tmp_path):
    with pytest.raises(grokops.InputError, match=r"calls sys\.exit"):
        lab.tiny(regularizer=penalty(tmp_path, "return h.mean()", head="sys.exit()"))
    assert "SystemExit" in train(penalty(tmp_path, "sys.exit()")).traceback


def test_library_calls_leave_the_process_as_it_was(tmp_path, store, study_file):
    def process():
        draws = (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
        )
        return draws, torch.get_num_threads(), list(sys.path), optuna.logging.get_verbosity()

    head = "import random, numpy; random.seed(1); numpy.random.seed(1); sys.path.append('x')"
    method = penalty(tmp_path, "return (h * torch.rand_like(h)).mean()", head)
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        before = process()
        lab.run(lab.tiny(regularizer=method, steps=10), store).model()
        lab.study(study_file, store, stage="dimension", overrides={"seeds": [1]})
        assert process() == before
        assert optuna.logging.get_verbosity() == optuna.logging.INFO
    finally:
        torch.set_num_threads(threads)
