"""What a registered model says of itself, in Markdown."""

from grokops.specs.naming import configuration_label, markdown
from grokops.specs.run import RunSpec
from grokops.specs.task import TaskSpec
from grokops.tracking.location import Location, redact
from grokops.tracking.runs import StoredRun


def _task(spec: RunSpec) -> str:
    task = spec.task
    size = f"in S{task.degree}" if task.is_permutation else f"mod {task.modulus}"
    what = f"a table of {task.vocabulary} symbols" if task.table else f"`{task.name}` {size}"
    return f"{'An MLP' if spec.model.kind == 'mlp' else 'A Transformer'} trained on {what}"


def _usage(task: TaskSpec, location: Location, uri: str) -> str:
    return f"""Input: int64 token pairs (a, b), shaped (n, 2). Output: logits, \
(n, {task.vocabulary}). Token and class i both stand for `symbols[i]`.

```python
import mlflow, numpy as np
mlflow.set_tracking_uri({redact(location.uri)!r})
model = mlflow.pyfunc.load_model({uri!r})
symbols = model.metadata.metadata["symbols"]
print(symbols[model.predict(np.array([[0, 1]])).argmax()])
```"""


def describe_version(
    run: StoredRun, step: int, grok_step: int | None, accuracy: float, uri: str
) -> str:
    """The registry's list shows only the first words."""
    spec, curve = run.spec, run.curve
    grokked = "it did not grok" if grok_step is None else f"it grokked at step {grok_step:,}"
    when = f"the grok step, {step:,}" if step == grok_step else f"step {step:,} ({grokked})"
    text = (
        f"Test accuracy {accuracy:.3f} at {when}, whose weights these are. "
        f"{_task(spec)}: {markdown(configuration_label(spec))}, seed {spec.seed}."
    )
    if curve and curve["step"][-1] > step and (last := curve["test/acc"][-1]) < accuracy - 0.0005:
        text += (
            f" Its run shows {last:.3f}, which is from later weights, at step "
            f"{curve['step'][-1]:,.0f}: accuracy can crash and recover after grokking."
        )
    return f"{text}\n\n{_usage(spec.task, run.store.location, uri)}"


def describe_model(run: StoredRun, aliases: list[str], uri: str) -> str:
    """`run` is that of the version that `uri` names."""
    return "\n\n".join(
        [
            f"{_task(run.spec)}. Each grokked run has a version, with its grok step's weights.",
            "\n".join(f"- {line}" for line in aliases),
            _usage(run.spec.task, run.store.location, uri),
        ]
    )
