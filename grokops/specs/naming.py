"""What a run is called in MLflow, tables and figures."""

from grokops.specs.dotted import Document, digest, flatten
from grokops.specs.methods import source_digest
from grokops.specs.run import RunSpec

SYMBOLS = {
    "regularizer.d_star": "d*",
    "regularizer.lambda_max": "λ",
    "regularizer.start": "t_s",
    "regularizer.ramp": "ramp",
    "optimizer.kind": "optimizer",
    "loss.kind": "loss",
    "model.kind": "model",
    "task.name": "task",
    "regularizer.kind": "method",
}


def parameters(spec: RunSpec) -> Document:
    """The resolved spec under dotted keys, with digests in place of a table or a source file."""
    document = spec.model_dump(mode="json", exclude_none=True, exclude={"name"})
    if "table" in document["task"]:
        document["task"]["table"] = digest(document["task"]["table"])
    if spec.regularizer and spec.regularizer.source is not None:
        document["regularizer"]["source"] = source_digest(spec.regularizer.source)[:16]
    return {key: value for key, value in flatten(document).items() if value != {}}


def arm(spec: RunSpec) -> str:
    return spec.regularizer.arm if spec.regularizer else "baseline"


def experiment_name(spec: RunSpec) -> str:
    return f"{spec.model.kind}-{spec.task.name}"


def short_key(key: str) -> str:
    return SYMBOLS.get(key, key.rpartition(".")[2])


def show(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def settings_label(values: Document) -> str:
    return " ".join(f"{short_key(key)}={show(value)}" for key, value in flatten(values).items())


def configuration_label(spec: RunSpec) -> str:
    """The arm, and whatever sets this run's curve apart from the paper's baseline, seed aside."""
    task = {"name": "add" if spec.task.table else spec.task.name}
    plain = parameters(RunSpec.model_validate({"task": task, "model": {"kind": spec.model.kind}}))
    plain |= {"regularizer.ramp_shape": "linear", "regularizer.normalize": False}
    if arm(spec) != "geomdr":
        plain |= {"regularizer.lambda_max": 1.0, "regularizer.start": 0, "regularizer.ramp": 0}
    hidden = ("seed", "steps", "grok.", "task.name", "task.path", "regularizer.kind")
    changed = {
        key: value
        for key, value in parameters(spec).items()
        if not key.startswith(hidden) and plain.get(key) != value
    }
    method_first = sorted(changed, key=lambda key: not key.startswith("regularizer."))
    return f"{arm(spec)} {settings_label({key: changed[key] for key in method_first})}".strip()
