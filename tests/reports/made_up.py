"""The bundled studies with made-up curves, whose reports can be read at the paper's scale."""

import tomllib
from types import SimpleNamespace

import numpy as np

from grokops.outcomes.curve import Curve
from grokops.outcomes.scoring import outcome
from grokops.reports.joint import JointStudy
from grokops.storage.snapshot import History, Snapshot
from grokops.study.planner import Planner
from grokops.study.request import StudyRequest
from tests import lab

NEVER = 10**7


class Run:
    """A run that collapses and groks at the given steps, with what reports read of a stored one."""

    artifacts = SimpleNamespace(read=lambda _: None)

    def __init__(self, run_state, grok, collapse):
        spec, self.id, self.name = run_state.spec, run_state.hash, "made up"
        end = min(grok, spec.steps)
        steps = np.arange(0, end + 1, 100)
        columns = {
            "step": steps,
            "seconds": steps / 100,
            "train/acc": steps > 0,
            "test/acc": steps >= grok,
            "ood/acc": (steps >= grok) / 2,
        }
        for layer in range(spec.model.hidden_layers):
            columns[f"effective_dim/layer{layer}"] = np.where(steps >= collapse, 4, 20)
        self.curve = Curve({key: np.array(values, float) for key, values in columns.items()})
        self.history, self._outcomes = History(step=end, seconds=end / 100), {}

    def outcome(self, spec):
        if spec.steps not in self._outcomes:
            self._outcomes[spec.steps] = outcome(self.curve, spec, self.history.step)
        return self._outcomes[spec.steps]

    def load(self):
        return Snapshot()


def study(name, grok, collapse=lambda spec: NEVER, edit=lambda document: None, **flags):
    """Return a bundled study under another name, given each run's grok step and collapse step."""
    document = tomllib.loads((lab.ROOT / f"studies/{name}.toml").read_text()) | {"name": "renamed"}
    document["run"] |= {"eval_every": 100, "grok": {"threshold": 0.99, "tail": 0}}
    edit(document)
    runs = {}

    def lookup(run_state):
        if run_state.hash not in runs:
            runs[run_state.hash] = Run(run_state, grok(run_state.spec), collapse(run_state.spec))
        return runs[run_state.hash]

    requests = StudyRequest.each(document, **flags)
    states = {r.setting and r.setting.name: Planner(r).study_state(lookup) for r in requests}
    return states.get(None) or JointStudy("renamed", states)


def spread(spec):
    """Return a factor of 8 to 12 for each seed. Over the usual five, and 3 to 7, its mean is 10."""
    return 8 + {112: 3, 1122: 4}.get(spec.seed, spec.seed % 5)
