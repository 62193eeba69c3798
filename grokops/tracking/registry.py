"""The model registry: a version for each grokked run, holding the weights of its grok step."""

import logging
from dataclasses import dataclass

from mlflow.entities.model_registry import ModelVersion

from grokops.specs.run import RunSpec
from grokops.tracking.runs import StoredRun
from grokops.tracking.store import Store, all_pages

log = logging.getLogger("grokops")
# Another engine rounds differently, which can flip an example whose top two logits nearly tie.
_FLIPS_ALLOWED = 2


@dataclass(frozen=True)
class Version:
    name: str
    version: int
    aliases: tuple[str, ...]
    run_id: str
    configuration: str
    seed: int
    grok_step: int
    test_accuracy: float

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.version}"


def _version(entity: ModelVersion, aliases: dict[str, str]) -> Version:
    tags = entity.tags
    return Version(
        name=entity.name,
        version=int(entity.version),
        aliases=tuple(
            sorted(a for a, number in aliases.items() if str(number) == str(entity.version))
        ),
        run_id=str(entity.run_id),
        configuration=tags["configuration"],
        seed=int(tags["seed"]),
        grok_step=int(tags["grok_step"]),
        test_accuracy=float(tags["test_accuracy"]),
    )


def list_versions(store: Store, name: str | None = None) -> list[Version]:
    """Of one model or of all, but only those that grokops registered."""
    client, query = store.client, f"name = '{name}'" if name else None  # names are plain words
    models = all_pages(lambda token: client.search_registered_models(query, page_token=token))
    aliases = {model.name: model.aliases for model in models}
    found = all_pages(lambda token: client.search_model_versions(query, 1000, page_token=token))
    versions = [_version(v, aliases.get(v.name, {})) for v in found if "spec_hash" in v.tags]
    return sorted(versions, key=lambda version: (version.name, version.version))


class RegisteredModel:
    def __init__(self, store: Store, name: str) -> None:
        self.client, self.name = store.client, name
        self._versions = {(v.run_id, v.grok_step): v for v in list_versions(store, name)}

    def find(self, run: StoredRun, grok_step: int) -> Version | None:
        return self._versions.get((run.id, grok_step))

    def register(self, run: StoredRun, spec: RunSpec, grok_step: int) -> Version | None:
        """None if the run has no sound weights of that step."""
        if known := self.find(run, grok_step):
            return known
        snapshot = run.checkpoint(grok_step)
        if snapshot is None or snapshot.state is None:
            return None
        from grokops.tracking.exporting import export_model  # which loads torch

        files, accuracy = export_model(spec, snapshot.state.weights)
        logged, examples = run.curve.at(grok_step, "test/acc"), spec.task.sizes[2]
        if round(abs(accuracy - logged) * examples) > max(_FLIPS_ALLOWED, examples // 2000):
            log.warning(
                f"Run {run.id} is not registered: as exported its test accuracy is "
                f"{accuracy:.4f}, but {logged:.4f} was logged."
            )
            return None
        folder = f"models/step-{grok_step}"
        for name, data in files.items():
            run.artifacts.write(f"{folder}/{name}", data)
        tags = {key: run.tags[key] for key in ("spec_hash", "arm", "configuration")}
        tags |= {
            "seed": str(spec.seed),
            "grok_step": str(grok_step),
            "test_accuracy": str(accuracy),
        }
        source = f"{run.entity.info.artifact_uri}/{folder}"
        return self._create(source, run.id, tags)

    def _create(self, source: str, run_id: str, tags: dict[str, str]) -> Version:
        if not self.client.search_registered_models(f"name = '{self.name}'"):
            description = "Grok-step weights. Maps int64 token pairs (n, 2) to logits (n, classes)."
            self.client.create_registered_model(self.name, description=description)
        created = _version(self.client.create_model_version(self.name, source, run_id, tags), {})
        self._versions[run_id, created.grok_step] = created
        return created

    def hand_over(self, heir: "RegisteredModel", run_ids: set[str]) -> None:
        """Copy these runs' versions to `heir`, and move their aliases there."""
        for key, version in self._versions.items():
            if version.run_id in run_ids:
                old = self.client.get_model_version(self.name, str(version.version))
                copy = heir._versions.get(key) or heir._create(
                    str(old.source), version.run_id, old.tags
                )
                for alias in version.aliases:
                    heir.set_alias(alias, copy)
                    self.set_alias(alias, None)

    def set_alias(self, alias: str, version: Version | None) -> None:
        if version:
            self.client.set_registered_model_alias(self.name, alias, str(version.version))
        elif any(alias in known.aliases for known in self._versions.values()):
            self.client.delete_registered_model_alias(self.name, alias)
