"""Minibatches, schedules and optimisers, against torch's own loop."""

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F

import grokops
from grokops.engines.native.engine import NativeEngine
from grokops.engines.torch_engine import TorchEngine
from grokops.models.building import build_model
from grokops.specs.files import resolve_run
from grokops.storage.snapshot import Snapshot
from grokops.tasks import splits
from grokops.updates.schedules import learning_rate, minibatch
from tests import lab

ADAM = {"lr": 0.01, "weight_decay": 0.3}
OWN = """
import torch
class Signs(torch.optim.Optimizer):
    def __init__(self, params, lr, weight_decay=0.5):
        super().__init__(params, {"lr": lr, "decay": weight_decay, "count": 0})
    def step(self):
        for group in self.param_groups:
            group["count"] += 1
            for p in group["params"]:
                total = self.state[p].setdefault("total", torch.zeros_like(p, dtype=torch.float64))
                total += p.grad
                mean = total.float() / group["count"]
                p.data = p.data * (1 - group["decay"]) - group["lr"] * mean
"""


def weights_of(engine):
    return lab.as_bytes(engine.state(0).weights)


def test_each_epoch_has_every_example_once_in_a_new_order():
    spec = lab.tiny(optimizer={"batch_size": 7})
    stream = np.concatenate([minibatch(spec, step, 10) for step in range(10)]).reshape(7, 10)
    assert (np.sort(stream) == np.arange(10)).all()
    assert len({tuple(epoch) for epoch in stream}) == 7
    other = lab.tiny(seed=2, optimizer={"batch_size": 7})
    assert minibatch(other, 0, 10).tolist() != stream[0, :7].tolist()
    assert minibatch(spec, 3, 7) == slice(None)


def test_the_learning_rate():
    def rates(steps, **section):
        return [learning_rate(lab.tiny(optimizer=section | {"lr": 4}).optimizer, t) for t in steps]

    assert rates((0, 1, 3, 4, 99), warmup=4) == [1, 2, 4, 4, 4]
    assert rates((1, 2, 4, 10, 11), warmup=2, schedule="linear", horizon=10) == [4, 4, 3, 0, 0]
    assert rates((0, 2, 3, 6), schedule="cosine", horizon=6) == pytest.approx([4, 3, 2, 0])
    for wrong in ({"schedule": "cosine"}, {"horizon": 5}):
        with pytest.raises(grokops.InputError, match=r"optimizer\.horizon"):
            lab.tiny(optimizer=wrong)


@pytest.mark.parametrize("engine", [TorchEngine, NativeEngine])
@pytest.mark.parametrize(
    ("section", "stock", "settings"),
    [
        ({"kind": "adamw", "eps": 1e-3}, torch.optim.AdamW, {"eps": 1e-3}),
        ({"kind": "adam", "eps": 1e-2}, torch.optim.Adam, {"eps": 1e-2}),
        ({"kind": "sgd"}, torch.optim.SGD, {}),
        ({"kind": "sgd", "momentum": 0.8}, torch.optim.SGD, {"momentum": 0.8}),
    ],
)
@pytest.mark.parametrize("no_decay", [[], ["bias", "blocks.*.norm"]])
def test_steps_are_those_of_a_stock_loop(engine, section, stock, settings, no_decay):
    more = {"batch_size": 40, "warmup": 3, "schedule": "linear", "horizon": 8, "no_decay": no_decay}
    spec = lab.tiny(optimizer=ADAM | section | more)
    model, (pairs, labels) = build_model(spec), map(torch.tensor, splits(spec.task)["train"])
    groups = [
        {
            "params": [p],
            "weight_decay": 0 if no_decay and (name.endswith("bias") or ".norm." in name) else 0.3,
        }
        for name, p in model.named_parameters()
    ]
    optimizer = stock(groups, **settings)
    for step, share in enumerate([1 / 3, 2 / 3, 1, 1, 0.8, 0.6]):
        for group in optimizer.param_groups:
            group["lr"] = 0.01 * share
        rows = minibatch(spec, step, len(labels))
        optimizer.zero_grad()
        F.cross_entropy(model(pairs[rows]), labels[rows]).backward()
        optimizer.step()
    ours = engine(spec, None)
    ours.train(6)
    for name, array in ours.state().weights.items():
        assert array == pytest.approx(model.get_parameter(name).detach().numpy(), abs=2e-5), name


@pytest.mark.parametrize(
    "section",
    [
        {"kind": "adam", "batch_size": 30, "warmup": 9},
        {"kind": "sgd", "momentum": 0.9},
        {"kind": "muon", "no_decay": ["up"], "schedule": "cosine", "horizon": 20},
        {"kind": "torch.optim:NAdam"},
        {"kind": "torch.optim:Adafactor"},
        {"kind": "torch.optim:LBFGS", "params": {"max_iter": 3}},
        {"kind": "own.py:Signs"},
    ],
    ids=lambda section: section["kind"],
)
def test_any_optimiser_learns_and_resumes_to_the_bit(section, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)
    spec = lab.tiny(optimizer=section)
    whole, first = TorchEngine(spec, None), TorchEngine(spec, None)
    before = whole.evaluate().scores["train/loss"]
    whole.train(7)
    first.train(3)
    stored = Snapshot.decode(Snapshot(state=first.state()).noting(step=3).encode())
    resumed = TorchEngine(spec, stored.state)
    resumed.train(4)
    assert weights_of(resumed) == weights_of(whole)
    after = whole.evaluate()
    assert after.scores["train/loss"] < before
    norm = np.linalg.norm(np.concatenate(list(whole.state().weights.values()), axis=None))
    assert after.weight_norm.item() == pytest.approx(norm)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"kind": "torch.optim:Adm"}, "has no attribute 'Adm'"),
        ({"kind": "torch.nn:Linear"}, "not a torch.optim.Optimizer"),
        ({"kind": "rmsprop"}, "should be adamw, muon, adam, sgd, file.py:Class"),
        ({"kind": "torch.optim:RMSprop", "alpha": 0.5}, "did you mean optimizer.params.alpha"),
        ({"kind": "torch.optim:RMSprop", "params": {"lr": 1}}, "did you mean optimizer.lr"),
        ({"kind": "torch.optim:RMSprop", "params": {"alfa": 1}}, "unexpected keyword argument"),
        ({"kind": "torch.optim:Rprop", "weight_decay": 1}, "argument 'weight_decay'"),
        ({"no_decay": ["biass"]}, "'biass', which is none of: position, embedding"),
    ],
)
def test_a_wrong_optimiser_is_refused_before_training(section, message, tmp_path):
    with pytest.raises(grokops.InputError, match=message):
        lab.run(lab.TINY, tmp_path / "store", overrides={"optimizer": section})
    assert not (tmp_path / "store").exists()


def test_the_learning_rate_is_logged(store):
    curve = lab.run(lab.tiny(steps=20, optimizer={"warmup": 20}), store).curve
    assert curve["lr"].tolist() == pytest.approx([0.0005, 0.0055, 0.01])


def test_a_split_for_each_seed():
    def train_set(**changes):
        return TorchEngine(lab.tiny(**changes), None).data["train"][0].tolist()

    own = {"split_seed": "seed"}
    assert train_set(seed=3, task=own) == train_set(task={"split_seed": 3}) != train_set(seed=3)
    spec = lab.tiny(seed=3, task=own)
    assert NativeEngine(spec, None).data["train"][0].tolist() == train_set(seed=3, task=own)
    with pytest.raises(grokops.InputError, match=r'or "seed"$'):
        resolve_run({}, {"task.split_seed": "each"})


def test_starting_from_given_weights(store, tmp_path):
    earlier = lab.run(lab.tiny(steps=20, regularizer=lab.GEOMDR), store)
    (checkpoint,) = store.glob("artifacts/*/*/artifacts/checkpoints/start-15.safetensors")
    trained = earlier.model("start").state_dict()
    whole = lab.run(lab.tiny(steps=1, seed=9, model={"weights": str(checkpoint)}), store)
    assert lab.as_bytes(whole.model("init").state_dict()) == lab.as_bytes(trained)

    part = {"embedding.weight": trained["embedding.weight"].bfloat16()}
    for name in ("part", "copy"):
        safetensors.torch.save_file(part, tmp_path / name)
    spec, copy = (lab.tiny(steps=1, model={"weights": tmp_path / n}) for n in ("part", "copy"))
    assert spec.spec_hash == copy.spec_hash != lab.tiny().spec_hash
    run_id = lab.run(spec, store).run_id
    (tmp_path / "part").unlink()
    expected = build_model(spec).state_dict() | {k: v.float() for k, v in part.items()}
    found = grokops.load_run(run_id, store).model("init").state_dict()
    assert lab.as_bytes(found) == lab.as_bytes(expected)

    for wrong, message in (
        ({"embed": torch.ones(1)}, "lacks"),
        ({"position": torch.ones(1)}, "shape"),
    ):
        safetensors.torch.save_file(wrong, tmp_path / "wrong")
        with pytest.raises(grokops.InputError, match=message):
            lab.run(lab.tiny(model={"weights": tmp_path / "wrong"}), store)
