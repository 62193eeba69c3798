"""Migrating a whole store, and removing passwords that an earlier grokops left in descriptions.

Each step can be repeated, and the new format number is written last. So after a kill, the next
command simply starts the migration again.
"""

import ast
import json
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from mlflow.exceptions import MlflowException
from sqlalchemy.exc import ArgumentError

from grokops.errors import GrokopsError
from grokops.specs.base import STORED
from grokops.specs.lineage import family
from grokops.specs.run import RunSpec
from grokops.storage.files import Artifacts
from grokops.storage.location import STORE_FORMAT, Location, without_credentials, write_atomically
from grokops.storage.lock import Busy
from grokops.storage.migration import in_present_format
from grokops.tracking import registry, ui
from grokops.tracking.faults import is_denial
from grokops.tracking.migration import schema
from grokops.tracking.notes import signature
from grokops.tracking.runs import Runs
from grokops.tracking.store import Store, all_pages, local_path
from grokops.tracking.tags import (
    EXPERIMENT,
    FAMILY,
    RECORD,
    ROLE,
    SUMMARY_SUFFIX,
    TRIAL,
    WRITTEN,
    hidden,
    identity,
    is_whole,
    protected,
)

log = logging.getLogger("grokops")

_FIRST_DESCRIPTION = "Grok-step weights. Maps int64 token pairs (n, 2) to logits (n, classes)."


def is_due(location: Location) -> bool:
    exists = location.database.exists()
    return exists and (schema.is_earlier(location) or location.format < STORE_FORMAT)


def migrate(location: Location) -> None:
    """Migrate the store if it needs that. The caller must hold the store's lock."""
    if not is_due(location):
        return
    # A running UI would go on writing to the database that is being replaced. In format 1, the
    # UI's port file is in the store's own folder.
    if ui.port_in_use(location) or ui.port_named_in(location.folder):
        raise Busy(f"the store {location} is due for a migration; first stop its `grokops ui`")
    log.warning(
        f"Migrating the store {location} to format {STORE_FORMAT} and this MLflow's schema. "
        "Earlier versions of grokops will no longer open it."
    )
    if schema.is_earlier(location):
        schema.upgrade(location)
    for name in ("spec.json", RECORD):
        for path in location.artifacts.glob(f"*/*/artifacts/{name}"):
            if (upgraded := in_present_format(name, data := path.read_bytes())) != data:
                write_atomically(path, upgraded)
    complete_tags(Store(location, writable=True))
    location.mark_format()


def complete_tags(store: Store) -> None:
    """Add the hidden tags that early stores of format 1 lack.

    Their values are worked out even where the visible tags have since been deleted in the UI.
    """
    for experiment in store.all_experiments:
        if experiment.lifecycle_stage == "active" and hidden(EXPERIMENT) not in experiment.tags:
            folder = local_path(experiment.artifact_location)
            ours = (
                folder and folder.parent == store.location.artifacts and not folder.name.isdigit()
            )
            if (
                name := folder.name
                if folder and ours
                else identity(experiment.tags).get(EXPERIMENT)
            ):
                store.tag_experiment(experiment.experiment_id, protected({EXPERIMENT: name}))
    names = {experiment.experiment_id: name for name, experiment in store.experiments()}
    for run in store.all_runs(list(names)):
        if hidden(ROLE) not in run.data.tags:
            with suppress(GrokopsError):  # a colleague's files may be on another machine
                known = _identity(
                    run.data.tags, names[run.info.experiment_id], store.artifacts(run)
                )
                for key, value in sorted(
                    protected(known).items(), key=lambda t: t[0] == hidden(ROLE)
                ):
                    store.client.set_tag(run.info.run_id, key, value)
    _complete_versions(Runs(store))


def _identity(tags: dict[str, str], experiment: str, files: Artifacts) -> dict[str, str]:
    """Work out a run's identity tags. The result is empty for a run that grokops did not make."""
    if is_whole(known := identity(tags)):
        return known
    if experiment.endswith(SUMMARY_SUFFIX):
        if TRIAL in known:
            return known | {ROLE: "trial"}
        return {ROLE: "study"} if files.read(RECORD) else {}
    if not (known or files.names("state")):
        return {}
    try:
        spec = RunSpec.model_validate(json.loads(files.read("spec.json") or ""), context=STORED)
    except ValueError:
        return {}
    origin = "imported" if experiment.startswith("imported-") else "local"
    hashes = {"spec_hash": spec.spec_hash, FAMILY: family(spec)}
    return {"origin": origin} | known | hashes | {ROLE: "run"}


def _complete_versions(runs: Runs) -> None:
    """Bring the model versions of an early grokops up to date.

    Those versions had no description, and MLflow refused to load them on a machine with CUDA.
    """
    store, client = runs.store, runs.store.client
    for entity, step in list(registry.our_versions(store, None)):
        run = runs.by_id.get(str(entity.run_id))
        if run is None or registry.facts_tag(step) in run.tags or not run.reachable:
            continue
        if mlmodel := run.artifacts.read(name := f"{registry.model_folder(step)}/MLmodel"):
            run.artifacts.write(name, registry.on_the_cpu(mlmodel))
        if client.get_registered_model(entity.name).description == _FIRST_DESCRIPTION:
            client.set_registered_model_tag(entity.name, WRITTEN, signature(_FIRST_DESCRIPTION))
        if (accuracy := run.curve.accuracy_at(step, "test")) is not None:
            facts = registry.facts_of(run, step, accuracy)
            run.set_tags({registry.facts_tag(step): json.dumps(facts)})
    for name in {
        entity.name for entity, _ in registry.our_versions(store, None) if not entity.description
    }:
        if re.fullmatch(r"[\w.-]+", name):  # else it has been renamed, and is the user's
            registry.RegisteredModel(store, name).describe(runs.by_id)


# Matches the URI in our example code, even if a user has copied that code or added text around it.
_QUOTED_URI = re.compile(r"(?<=numpy as np\nmlflow\.set_tracking_uri\().*(?=\))")


def remove_passwords(store: Store) -> None:
    """Remove database passwords from the registry's descriptions, and warn if any were found."""
    client, found = store.client, set()
    for model in list(all_pages(lambda token: client.search_registered_models(page_token=token))):
        if _mend(model.description, partial(client.update_registered_model, model.name)):
            found.add(model.name)
    for one in list(all_pages(lambda token: client.search_model_versions(page_token=token))):
        if _mend(one.description, partial(client.update_model_version, one.name, one.version)):
            found.add(one.name)
    if found:
        log.warning(
            f"An earlier grokops wrote a database password into the descriptions of "
            f"{', '.join(sorted(found))}. It is removed from those that you may edit. Others may "
            "have read it, so change that password."
        )


def _mend(description: str | None, update: Callable[[str], object]) -> bool:
    """Remove any password from the description if permitted, and return whether it held one."""
    mended = _QUOTED_URI.sub(_public, description or "")
    if mended == (description or ""):
        return False
    try:
        update(mended)
    except MlflowException as error:
        if not is_denial(error):
            raise
    return True


def _public(quoted: re.Match[str]) -> str:
    with suppress(ArgumentError, SyntaxError, ValueError):  # a user has put something else there
        uri = ast.literal_eval(quoted[0])
        if (public := without_credentials(uri)) != uri:
            return repr(public)
    return quoted[0]
