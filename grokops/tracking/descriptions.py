"""The Markdown descriptions of registered models and their versions."""

from grokops.specs.run import RunSpec
from grokops.specs.task import TaskSpec
from grokops.storage.location import Location, without_credentials
from grokops.tracking.naming import configuration_label, markdown
from grokops.tracking.stored_run import StoredRun


def _task(spec: RunSpec) -> str:
    task, model = spec.task, spec.model.traits.noun or f"A `{spec.model.short_name}` model"
    if task.table:
        return f"{model} trained on a table of {task.vocabulary} symbols"
    if task.data:
        return f"{model} trained on `{task.short_name}`"
    size = f"in S{task.degree}" if task.is_permutation else f"mod {task.modulus}"
    return f"{model} trained on `{task.name}` {size}"


def _usage(task: TaskSpec, location: Location, uri: str) -> str:
    shape = task.shape
    if task.data is None:
        inputs, meaning = (
            "int64 token pairs (a, b)",
            " Token and class i both stand for `symbols[i]`.",
        )
        example = (
            'symbols = model.metadata.metadata["symbols"]\n'
            "print(symbols[model.predict(np.array([[0, 1]])).argmax()])"
        )
    else:
        dtype = "float32" if shape.vocabulary is None else "int64"
        inputs = (
            f"int64 tokens below {shape.vocabulary}" if shape.vocabulary else "float32 features"
        )
        meaning = ""
        example = f"print(model.predict(np.zeros((1, {shape.length}), np.{dtype})).argmax())"
    return f"""Input: {inputs}, shaped (n, {shape.length}). Output: logits, \
(n, {shape.classes}).{meaning}

```python
import mlflow, numpy as np
mlflow.set_tracking_uri({without_credentials(location.uri)!r})
model = mlflow.pyfunc.load_model({uri!r})
{example}
```"""


def describe_version(
    run: StoredRun, step: int, grok_step: int | None, accuracy: float, uri: str
) -> str:
    """Return a version's description. The key facts lead, as the registry's list cuts it short."""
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
    """Return a registered model's description. `run` is the run of the version at `uri`."""
    return "\n\n".join(
        [
            f"{_task(run.spec)}. Each grokked run has a version, with its grok step's weights.",
            "\n".join(f"- {line}" for line in aliases),
            _usage(run.spec.task, run.store.location, uri),
        ]
    )
