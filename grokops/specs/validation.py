"""Turns validation errors into lines that name the key, its value and what is allowed."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from grokops.errors import InputError
from grokops.specs.base import Files, Refusal


def validate[Validated: BaseModel](
    model: type[Validated],
    document: Mapping[str, Any],
    prefix: str = "",
    files: Files | dict[str, bool] | None = None,
) -> Validated:
    """Validate `document`, or raise an InputError whose lines put `prefix` before each key.

    `files` is the validation context: a command's `Files`, or `STORED`.
    """
    try:
        return model.model_validate(document, context=files)
    except ValidationError as error:
        # pydantic drops a bad item from its list, and may then call the list too short as well.
        found = [e for e in error.errors() if not (e["type"] == "too_short" and e["input"])]
        lines = dict.fromkeys(_line(model, details, prefix) for details in found or error.errors())
        raise InputError("\n".join(lines)) from None


def keys_of(model: type[BaseModel]) -> Iterator[str]:
    """Yield every dotted key of a model, including the names of its sections."""
    for name, field in model.model_fields.items():
        yield name
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, BaseModel):
                yield from (f"{name}.{key}" for key in keys_of(inner))


def _line(model: type[BaseModel], details: ErrorDetails, prefix: str) -> str:
    path = [str(part) for part in details["loc"]]
    value, reason = details["input"], details["msg"].removeprefix("Input ")
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        # A method's params are checked by its class, which does not know the method's name.
        named = path[:1] == ["methods"]
        return str(cause).replace("regularizer.", f"{'.'.join(path)}.") if named else str(cause)
    if isinstance(cause, Refusal):
        path, value, reason = [*path, cause.key], cause.value, cause.reason
    elif isinstance(cause, ValueError):
        reason = str(cause)
    elif details["type"] == "missing":
        return f"{prefix}{'.'.join(path)} is required"
    elif details["type"] == "model_type":
        inner = next((key for key in keys_of(model) if key.startswith(f"{'.'.join(path)}.")), None)
        reason = "should be a table of keys"
        if inner:
            reason += f", such as {prefix}{inner}"
    elif details["type"] == "tuple_type" and isinstance(value, dict):
        reason = f"should be a list of tables, each under [[{prefix}{'.'.join(path)}]]"
    elif details["type"] == "tuple_type":
        reason = "should be a list, in square brackets"
    elif details["type"] == "extra_forbidden":
        key = ".".join(part for part in details["loc"] if isinstance(part, str))
        reason = _unknown(key, list(keys_of(model)), prefix)
    return f"{prefix}{'.'.join(path)} = {_shorten(value)}: {reason}"


def _unknown(key: str, known: list[str], prefix: str) -> str:
    section = key.rpartition(".")[0]
    siblings = [k.rpartition(".")[2] for k in known if k.rpartition(".")[0] == section]
    meant = suggestion(key, known)
    hint = f"did you mean {prefix}{meant}? " if meant else ""
    return f"unknown key; {hint}(allowed here: {', '.join(siblings) or 'none'})"


def _shorten(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


# What papers and other code bases call our settings, in lower case and without underscores.
_COMMON_NAMES = {
    "steps": "epochs nepochs numepochs maxepochs iterations iters maxiters maxsteps nsteps "
    "numsteps trainsteps budget",
    "eval_every": "evalinterval evalfreq evalsteps logevery loginterval",
    "seed": "randomseed",
    "task.name": "operation op dataset",
    "task.modulus": "p prime mod modulo",
    "task.train_fraction": "fractrain trainfrac trainratio trainsize trainingfraction fraction",
    "task.validation_fraction": "valfraction valfrac",
    "task.label_noise": "noise corruption",
    "task.split_seed": "dataseed",
    "task.path": "file csv",
    "model.kind": "arch architecture",
    "model.width": "dmodel dim hidden hiddendim hiddensize nembd",
    "model.depth": "layers nlayer nlayers numlayers nblocks numblocks",
    "model.heads": "nhead nheads numheads",
    "model.feedforward": "dff dmlp ffndim mlpdim dimfeedforward",
    "model.embedding": "embeddim embeddingdim dembed",
    "optimizer.lr": "learningrate eta",
    "optimizer.weight_decay": "wd decay l2",
    "optimizer.betas": "beta1 beta2",
    "optimizer.eps": "epsilon",
    "optimizer.batch_size": "batch bs minibatch",
    "optimizer.warmup": "warmupsteps",
    "optimizer.schedule": "scheduler lrschedule",
    "optimizer.clip_norm": "clip gradclip maxgradnorm",
    "grok.test_threshold": "threshold",
    "regularizer.kind": "method",
    "regularizer.lambda_max": "lambda lam λ strength",
    "regularizer.d_star": "d*",
    "regularizer.start": "ts tstart startstep",
    "regularizer.ramp": "tramp rampsteps",
}
_MEANING = {name: key for key, names in _COMMON_NAMES.items() for name in names.split()}
_CLOSE = 0.66  # "alfa" is just close enough to "alpha"


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def suggestion(key: str, known: Sequence[str]) -> str | None:
    """Return the known dotted key with the same meaning or a similar spelling, or None."""
    section, _, leaf = key.rpartition(".")
    siblings = [k for k in known if k.rpartition(".")[0] == section]
    # Later entries win, so a key in the same section beats a common name, which beats other keys.
    by_name = {_plain(other.rpartition(".")[2]): other for other in reversed(known)}
    by_name |= {name: meant for name, meant in _MEANING.items() if meant in known}
    by_name |= {_plain(sibling.rpartition(".")[2]): sibling for sibling in siblings}
    nearest = difflib.get_close_matches(_plain(leaf), by_name, n=1, cutoff=_CLOSE)
    return by_name[nearest[0]] if nearest and by_name[nearest[0]] != section else None
