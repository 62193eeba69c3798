"""The Markdown descriptions of registered models and their versions."""

import re

import numpy as np

from grokops.specs.run import RunSpec
from grokops.specs.task import TaskSpec
from grokops.storage.location import Location, without_credentials
from grokops.tracking.naming import markdown
from grokops.tracking.run_pages import label_of
from grokops.tracking.stored_run import StoredRun

# What each built-in operation computes. The snippet's b is odd, for which `div_or_sub` divides.
_FORMULAS = {
    "add": "{a} + {b}",
    "sub": "{a} - {b}",
    "mul": "{a} * {b}",
    "div": "{a} / {b}",
    "div_or_sub": "{a} / {b}",
    "squares": "{a}^2 + {b}^2",
    "quadratic": "{a}^2 + {a} * {b} + {b}^2",
    "quadratic_x": "{a}^2 + {a} * {b} + {b}^2 + {a}",
    "cubic": "{a}^3 + {a} * {b}",
    "cubic_y": "{a}^3 + {a} * {b}^2 + {b}",
    "perm_conjugate": "{a} ∘ {b} ∘ {a}^-1",
    "perm_sandwich": "{a} ∘ {b} ∘ {a}",
}
# An earlier grokops described a version in this form, and did not sign the text.
UNSIGNED_VERSION = re.compile(
    r"Test accuracy [\d.]+ at .*, whose weights these are\. .*, seed \d+\.( Its run .* grokking\.)?"
    r"\n\nInput: .*(\d\)|`)\.\n\n```python\n(.*\n){4,5}```"
)


def _task(spec: RunSpec) -> str:
    task, model = spec.task, spec.model.traits.noun or f"A `{spec.model.short_name}` model"
    if task.table:
        return f"{model} trained on a table of {task.vocabulary} symbols"
    if task.data:
        return f"{model} trained on `{task.short_name}`"
    size = f"in S{task.degree}" if task.is_permutation else f"mod {task.modulus}"
    return f"{model} trained on `{task.name}` {size}"


def _sum(task: TaskSpec) -> str:
    """Return code that prints the model's answer to a question that a reader can work out."""
    if task.table:
        a, b = np.argwhere(task.table.results() >= 0)[-1].tolist()
    else:
        a, b = (6, 3) if task.vocabulary > 6 else (task.vocabulary - 1, 1)
    question = _FORMULAS.get(task.name, "{a} ∘ {b}")
    modulus = "" if task.table or task.is_permutation else f" (mod {task.modulus})"
    return (
        'symbols = model.metadata.metadata["symbols"]\n'
        f"a, b = symbols[{a}], symbols[{b}]\n"
        f"answer = symbols[model.predict(np.array([[{a}, {b}]])).argmax()]\n"
        f'print(f"{question} = {{answer}}{modulus}")'
    )


def _usage(task: TaskSpec, location: Location, uri: str) -> str:
    shape = task.shape
    if task.data is None:
        inputs = "int64 token pairs (a, b)"
        meaning = " Token and class i both stand for `symbols[i]`."
        example = _sum(task)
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
        f"{_task(spec)}: {markdown(label_of(run))}, seed {spec.seed}."
    )
    if curve and curve["step"][-1] > step and (last := curve["test/acc"][-1]) < accuracy - 0.0005:
        text += (
            f" Its run shows {last:.3f}, which is from later weights, at step "
            f"{curve['step'][-1]:,.0f}: accuracy can crash and recover after grokking."
        )
    return f"{text}\n\n{_usage(spec.task, run.store.location, uri)}"


def describe_model(run: StoredRun, aliases: list[str], uri: str) -> str:
    """Return a registered model's description. `run` is the run of the version at `uri`."""
    versions = "Each version holds one run's weights, of its grok step unless it says otherwise."
    if not run.is_own:
        versions += " A run whose weights were left out of the archive has no version."
    parts = [
        f"{_task(run.spec)}. {versions}",
        "\n".join(f"- {line}" for line in aliases),
        _usage(run.spec.task, run.store.location, uri),
    ]
    return "\n\n".join(filter(None, parts))
