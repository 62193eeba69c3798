"""The model registry: a version for each grokked run, holding the weights of its grok step."""

import json
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import yaml
from mlflow.entities.model_registry import ModelVersion
from mlflow.entities.model_registry import RegisteredModel as Model
from mlflow.exceptions import MlflowException

from grokops.errors import InputError, cause_of
from grokops.specs.model import ModelSpec
from grokops.specs.run import RunSpec
from grokops.tracking.descriptions import UNSIGNED_VERSION, describe_model, describe_version
from grokops.tracking.naming import arm, configuration_label, markdown
from grokops.tracking.notes import merged, signature
from grokops.tracking.run_pages import label_of, method_of
from grokops.tracking.store import Store, all_pages
from grokops.tracking.stored_run import StoredRun
from grokops.tracking.tags import HIDDEN, WRITTEN
lazy from grokops.tracking.packaging import package_model

log = logging.getLogger("grokops")
# Another engine rounds differently, which can flip an example whose top two logits nearly tie.
_FLIPS_ALLOWED = 2
_FACTS = ("configuration", "seed", "grok_step", "test_accuracy")
_LABEL = f"{HIDDEN}label"  # on a version: the name of the arm under which it was last described
_ALIASES = {
    "champion": "the winner's fastest run on the stages' seeds",
    "stable": "the most accurate weights that the winner kept on those seeds",
    "baseline": "the baseline's fastest run on the stages' seeds",
}


@dataclass(frozen=True)
class Version:
    name: str
    version: int
    aliases: tuple[str, ...]
    run_id: str
    configuration: str
    seed: int
    grok_step: int | None
    test_accuracy: float
    step: int  # the step of its weights: the grok step, unless it was registered as `stable`

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.version}"


def lone_model(experiment: str) -> str:
    """Return the name of the registered model for the runs that `grokops run` trains."""
    return f"{experiment}-runs"


def model_folder(step: int) -> str:
    return f"models/step-{step}"


def facts_tag(step: int) -> str:
    """Return the key of the run's hidden tag that holds the facts about a version.

    The facts are kept on the run because every tag of a version can be edited in the UI.
    """
    return f"{HIDDEN}model.{step}"


def our_versions(store: Store, name: str | None) -> Iterator[tuple[ModelVersion, int]]:
    """Yield each version that grokops registered, with the step of its weights.

    A version's source shows both whose it is and the step, and cannot be edited.
    """
    query = f"name = '{name}'" if name else None  # our names are plain words
    search = store.client.search_model_versions
    for entity in all_pages(lambda token: search(query, 1000, page_token=token)):
        if found := re.search(
            rf"/{entity.run_id}/artifacts/models/step-(\d+)$", entity.source or ""
        ):
            yield entity, int(found[1])


def facts_of(run: StoredRun, grok_step: int | None, accuracy: float) -> dict[str, str]:
    configuration = configuration_label(run.spec, method_of(run))[:1000]
    values = (configuration, run.spec.seed, grok_step, accuracy)
    return dict(zip(_FACTS, map(str, values), strict=True))


def _version(
    entity: ModelVersion, step: int, aliases: dict[str, str], facts: dict[str, str]
) -> Version:
    own = (alias for alias, number in aliases.items() if str(number) == str(entity.version))
    return Version(
        name=entity.name,
        version=int(entity.version),
        aliases=tuple(sorted(own)),
        run_id=str(entity.run_id),
        configuration=facts["configuration"],
        seed=int(facts["seed"]),
        grok_step=None if facts["grok_step"] == "None" else int(facts["grok_step"]),
        test_accuracy=float(facts["test_accuracy"]),
        step=step,
    )


def _stored_facts(store: Store, entity: ModelVersion, step: int) -> dict[str, str] | None:
    """Read a version's facts from its run, or from its own tags if `mlflow gc` removed the run."""
    with suppress(KeyError, MlflowException):
        return dict(json.loads(store.client.get_run(str(entity.run_id)).data.tags[facts_tag(step)]))
    shown = {key: entity.tags.get(key, "") for key in _FACTS} | {"grok_step": str(step)}
    sound = re.fullmatch(r"\d+ \d\.\d+", f"{shown['seed']} {shown['test_accuracy']}")
    return shown if sound else None


def list_versions(store: Store, name: str | None = None) -> list[Version]:
    """Return the versions that grokops registered, of the named model or of all models."""
    query, search = f"name = '{name}'" if name else None, store.client.search_registered_models
    aliases = {m.name: m.aliases for m in all_pages(lambda token: search(query, page_token=token))}
    versions = [
        _version(entity, step, aliases.get(entity.name, {}), facts)
        for entity, step in our_versions(store, name)
        if (facts := _stored_facts(store, entity, step))
    ]
    return sorted(versions, key=lambda version: (version.name, version.version))


def on_the_cpu(mlmodel: bytes) -> bytes:
    """Pin an MLmodel file to the CPU. MLflow would move the model to a GPU and then refuse it."""
    document = yaml.safe_load(mlmodel)
    flavour = document["flavors"]["python_function"]
    flavour["config"] = (flavour.get("config") or {}) | {"device": "cpu"}
    return yaml.safe_dump(document, allow_unicode=True).encode()


class RegisteredModel:
    def __init__(self, store: Store, name: str) -> None:
        self.store, self.client, self.name = store, store.client, name
        self._versions = {(v.run_id, v.step): v for v in list_versions(store, name)}
        self._unexportable: set[ModelSpec] = set()
        for model in () if self._versions else self._entities():
            if WRITTEN not in model.tags:
                raise InputError(
                    f"{store.location} has a registered model {name!r} that grokops did not "
                    "create, and leaves alone: rename that, or the study with name=..."
                )

    def _entities(self) -> list[Model]:
        return list(self.client.search_registered_models(f"name = '{self.name}'"))

    def find(self, run: StoredRun, step: int) -> Version | None:
        return self._versions.get((run.id, step))

    def register(self, run: StoredRun, spec: RunSpec, step: int) -> Version | None:
        """Return the version with the run's weights at `step`, creating it if needed.

        Return None if the weights are missing or damaged, if the model is untrusted or cannot be
        exported, or if the exported model does not reproduce the logged accuracy.
        """
        if known := self.find(run, step):
            return known
        snapshot = run.checkpoint(step)
        if snapshot is None or snapshot.state is None or spec.model in self._unexportable:
            return None
        if not run.may_build(spec):
            return None
        try:
            files, accuracy = package_model(spec, snapshot.state.weights)
        except Exception as error:
            if isinstance(error, OSError) or (spec.model.built_in and spec.task.built_in):
                raise
            log.warning(f"{spec.model.kind} is not registered: {cause_of(error)}")
            self._unexportable.add(spec.model)
            return None
        logged, examples = run.curve.accuracy_at(step, "test"), spec.task.sizes[2]
        assert logged is not None, "only weights that were measured are registered"
        if round(abs(accuracy - logged) * examples) > max(_FLIPS_ALLOWED, examples // 2000):
            log.warning(
                f"Run {run.id} is not registered: as exported its test accuracy is "
                f"{accuracy:.4f}, but {logged:.4f} was logged."
            )
            return None
        for name, data in (files | {"MLmodel": on_the_cpu(files["MLmodel"])}).items():
            run.artifacts.write(f"{model_folder(step)}/{name}", data)
        return self._create(run, step, facts_of(run, run.outcome(spec).grok_step, accuracy))

    def _create(self, run: StoredRun, step: int, facts: dict[str, str]) -> Version:
        if not self._entities():
            self.client.create_registered_model(self.name, {WRITTEN: signature("")})
        run.set_tags({facts_tag(step): json.dumps(facts)})
        tags = facts | {"spec_hash": run.hash, "arm": method_of(run)}
        source = f"{run.entity.info.artifact_uri}/{model_folder(step)}"
        entity = self.client.create_model_version(self.name, source, run.id, tags)
        version = self._versions[run.id, step] = _version(entity, step, {}, facts)
        self._describe_version(entity, version, run)
        return version

    def _describe_version(self, entity: ModelVersion, version: Version, run: StoredRun) -> None:
        """Bring our part of a version's description and tags up to date with its arm's name."""
        number, known, present = str(version.version), entity.tags, entity.description or ""
        if present and known.get(_LABEL) == label_of(run):
            return
        facts = facts_of(run, version.grok_step, version.test_accuracy)
        ours = describe_version(
            run, version.step, version.grok_step, version.test_accuracy, version.uri
        )
        unsigned = UNSIGNED_VERSION.search(present)
        earlier = known.get(WRITTEN) or signature(unsigned[0] if unsigned else "")
        text, written = merged(ours, present, earlier)
        tags = {WRITTEN: written}
        for key, value in (("arm", method_of(run)), ("configuration", facts["configuration"])):
            # We only ever wrote these values. Any other is the user's.
            if known.get(key) in (arm(run.spec), version.configuration) and known[key] != value:
                tags[key] = value
        for tag in tags.items():
            self.client.set_model_version_tag(self.name, number, *tag)
        self.client.update_model_version(self.name, number, text)
        run.set_tags({facts_tag(version.step): json.dumps(facts)})
        self.client.set_model_version_tag(self.name, number, _LABEL, label_of(run))

    def hand_over(self, heir: RegisteredModel, runs: Mapping[str, StoredRun]) -> None:
        """Copy these runs' versions to `heir`, and move their aliases there."""
        for version in self._versions.values():
            if run := runs.get(version.run_id):
                facts = facts_of(run, version.grok_step, version.test_accuracy)
                copy = heir.find(run, version.step) or heir._create(run, version.step, facts)
                for alias in version.aliases:
                    heir.set_alias(alias, copy)
                    self.set_alias(alias, None)
        heir.describe(runs)

    def set_alias(self, alias: str, version: Version | None) -> None:
        if version:
            self.client.set_registered_model_alias(self.name, alias, str(version.version))
        elif any(alias in known.aliases for known in self._versions.values()):
            self.client.delete_registered_model_alias(self.name, alias)

    def describe(self, runs: Mapping[str, StoredRun]) -> None:
        """Describe the model by its aliases, or else its latest version. `runs` is keyed by id."""
        versions = [v for v in list_versions(self.store, self.name) if v.run_id in runs]
        entities = {
            int(entity.version): entity for entity, _ in our_versions(self.store, self.name)
        }
        for version in versions:
            self._describe_version(entities[version.version], version, runs[version.run_id])
        named = {alias: v for alias in _ALIASES for v in versions if alias in v.aliases}
        for model in self._entities() if versions else ():
            alias, shown = next(iter(named.items()), (None, versions[-1]))
            lines = [
                f"`@{alias}` is version {v.version}, {_ALIASES[alias]}: "
                f"{markdown(label_of(runs[v.run_id]))}, seed {v.seed}, with test accuracy "
                f"{v.test_accuracy:.3f} at step {v.step:,}."
                for alias, v in named.items()
            ]
            uri = f"models:/{self.name}@{alias}" if alias else shown.uri
            ours = describe_model(runs[shown.run_id], lines, uri)
            text, written = merged(ours, model.description, model.tags.get(WRITTEN, ""))
            if text != model.description:
                self.client.set_registered_model_tag(self.name, WRITTEN, written)
                self.client.update_registered_model(self.name, text)
