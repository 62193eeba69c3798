"""What a run is called in MLflow, tables and figures."""

import re
from typing import Any

from grokops.plugins.loader import source_digest
from grokops.specs.method import method_section
from grokops.specs.overrides import Document, digest, flatten
from grokops.specs.pluggable import Pluggable
from grokops.specs.run import RunSpec

BASELINE = "baseline"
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
    """Return the resolved spec under dotted keys, with digests for data, weights and code."""
    document = spec.model_dump(mode="json", exclude_none=True, exclude={"name", "trace", "probes"})
    for section, key in (("task", "table"), ("task", "data"), ("model", "loaded")):
        if key in document[section]:
            document[section][key] = digest(document[section][key])
    for name, change in spec.changes.items():
        document["changes"][name].pop("method", None)
        if change.method and (text := change.method.own_text):
            document["changes"][name]["source"] = source_digest(text)[:16]
    flat = {key: value for key, value in flatten(document).items() if value != {}}
    plugins: dict[str, Pluggable[Any]] = {
        **{p.REGISTRY.section: p for p in (spec.task, spec.model, spec.optimizer, spec.loss)},
        **{method_section(name): method for name, method in spec.named_methods.items()},
        **{
            f"optimizer.groups.{name}": spec.optimizer.for_group(name)
            for name, group in spec.optimizer.groups.items()
            if group.kind
        },
    }
    for section, plugin in plugins.items():
        if plugin.own_text is not None:
            flat[f"{section}.source"] = source_digest(plugin.own_text)[:16]
    return flat


def arm(spec: RunSpec) -> str:
    """Name the run's arm after its initial methods, or else the first method that a change adds."""
    methods = list(spec.named_methods.values()) or spec.every_method[:1]
    return "+".join(method.short_name for method in methods) or BASELINE


def experiment_name(spec: RunSpec) -> str:
    return f"{spec.model.short_name}-{spec.task.short_name}"


def short_key(key: str) -> str:
    """Return the short form of a spec key for labels, such as `λ` for `regularizer.lambda_max`."""
    if change := re.fullmatch(r"changes\.([^.]+)\.(?:set\.|when\.)?(.+)", key):
        return f"{change[1]}.{short_key(change[2])}"
    if method := re.fullmatch(r"methods\.([^.]+)\.(.+)", key):
        return f"{method[1]}.{short_key(f'regularizer.{method[2]}')}"
    if group := re.fullmatch(r"optimizer\.groups\.([^.]+)\.(.+)", key):
        return f"{group[1]}.{short_key(f'optimizer.{group[2]}')}"
    return SYMBOLS.get(key, key.rpartition(".")[2])


def show(value: object) -> str:
    """Format a value for a label, dropping the file from a class and the folder from a file."""
    if isinstance(value, float):
        return f"{value:.4g}"
    return re.sub(r"^.*(\.py:|__main__\.\w+:|/(?=[^/]*\.safetensors$))|^/.*/", "", str(value))


def settings_label(values: Document) -> str:
    return " ".join(f"{short_key(key)}={show(value)}" for key, value in flatten(values).items())


_UNLABELLED = ("seed", "steps", "grok.", "task.layout")
_DIGESTS = ("task.table", "task.data", "model.loaded")


def labelled_settings(spec: RunSpec) -> Document:
    """Return the `parameters` that a label may show: those that affect the curve, but no digest."""
    return {
        key: value
        for key, value in parameters(spec).items()
        if not (key.startswith(_UNLABELLED) or key in _DIGESTS or key.endswith(".source"))
    }


def is_method_key(key: str) -> bool:
    return key.startswith(("regularizer.", "methods."))


def differences(spec: RunSpec, reference: Document) -> Document:
    """Return the settings that affect the curve and differ from `reference`, except the seed.

    `reference` is another run's `parameters`. The keys under `regularizer` come first. A method's
    settings are left out where they only say that it acts at full strength from the start.
    """
    plain = dict(reference)
    for name, method in spec.named_methods.items():
        usual: Document = {"kind": method.kind, "normalize": False, "sample": 1}
        usual["ramp_shape"] = "cosine" if method.ramp else method.ramp_shape
        if not method.is_geomdr:
            usual |= {"lambda_max": 1.0, "start": 0, "ramp": 0}
        plain |= {f"{method_section(name)}.{key}": value for key, value in usual.items()}
    own = labelled_settings(spec)
    plain = {f"changes.{name}.when.relative": False for name in spec.changes} | plain
    changed = [key for key, value in own.items() if plain.get(key) != value]
    return {
        key: own[key] for key in sorted(changed, key=lambda k: not k.startswith("regularizer."))
    }


def configuration_label(spec: RunSpec, method: str | None = None) -> str:
    """Return the run's arm, or `method`, and the settings that are not the defaults."""
    task = {"name": "add" if spec.task.table or spec.task.data else spec.task.name}
    model = {"kind": spec.model.kind} if spec.model.built_in else {}
    plain = parameters(RunSpec.model_validate({"task": task, "model": model}))
    changed = differences(
        spec, plain | {"task.name": spec.task.name, "model.kind": spec.model.kind}
    )
    return f"{method or arm(spec)} {settings_label(changed)}".strip()


def trial_label(spec: RunSpec, baseline: RunSpec) -> str:
    """Label a run in a study by how it differs from that study's baseline.

    A trial without a method, such as tuned weight decay, is a rival and is not called the baseline.
    """
    changed = differences(spec, parameters(baseline))
    if not spec.every_method:
        is_baseline = changed.keys() <= {"replica"}
        return (
            f"baseline {settings_label(changed)}".strip()
            if is_baseline
            else settings_label(changed)
        )
    return f"{arm(spec)} {settings_label(changed)}".strip()


def run_name(label: str, seed: int) -> str:
    """Return a run's name. Arm and seed go first, as MLflow's lists show about 20 characters."""
    first, _, rest = label.partition(" ")
    return f"{first[:100]} seed={seed} {rest[:100]}".strip()


def markdown(text: str) -> str:
    """Escape a name or label, so that Markdown shows it as plain text."""
    escaped = re.sub(
        r"[\\`*\[\]|~$#&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split())
    )
    return escaped.replace("<", "&lt;").replace(">", "&gt;")
