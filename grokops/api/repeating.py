"""Finding the spec that `grokops run` is given, which may be a stored run's id or spec.json."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from grokops.errors import InputError
from grokops.specs import limits
from grokops.specs.base import STORED
from grokops.specs.files import find_file, resolve_run
from grokops.specs.overrides import Document
from grokops.specs.repeating import repeated
from grokops.specs.run import RunSpec
from grokops.specs.validation import validate
from grokops.storage.location import Location
from grokops.storage.migration import in_present_format
lazy from grokops.tracking.opening import reading
lazy from grokops.tracking.runs import Runs, could_be_id

log = logging.getLogger("grokops")
RunSource = RunSpec | Mapping[str, Any] | str | Path
_ALWAYS_STORED = ("seed", "steps", "eval_every", "task", "model", "optimizer", "grok")


def spec_to_train(
    source: RunSource, overrides: Document, location: Location, trust: bool
) -> RunSpec:
    """Return the run that `source` gives with the overrides. A file or preset wins over an id."""
    if isinstance(source, str | Path) and Path(source).suffix.lower() == ".json":
        return repeated(_read_stored_spec(Path(source)), overrides, trust)
    if not isinstance(source, str) or find_file(source, "presets") or not could_be_id(source):
        return resolve_run(source, overrides)
    with reading(location) as store:
        run = Runs(store).named(source)
        stored = run.spec
    spec = repeated(stored, overrides, trust)
    if run.origin != "imported" and spec.spec_hash == run.hash:
        log.info(f"The store goes on from {run.name}; replica={spec.replica + 1} trains it anew.")
    return spec


def _read_stored_spec(path: Path) -> RunSpec:
    try:
        if path.stat().st_size > limits.TABLE_BYTES:
            raise InputError(f"{path} is too large to be a run's spec.json")
        document = json.loads(in_present_format("spec.json", path.read_bytes()))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    keys = document if isinstance(document, dict) else {}
    if missing := [key for key in _ALWAYS_STORED if key not in keys]:
        raise InputError(
            f"{path} is not the spec.json of a stored run, as it lacks {', '.join(missing)}; "
            "write your own specs in TOML"
        )
    return validate(RunSpec, document, files=STORED)
