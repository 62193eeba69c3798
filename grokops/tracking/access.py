"""Asking a server with logins, before any training, whether it will take the results."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from mlflow.exceptions import MlflowException

from grokops.errors import GrokopsError
from grokops.tracking.identity import EXPERIMENT, WRITTEN, hidden
from grokops.tracking.store import Store

HOW_TO_GRANT = (
    "Their owner or an admin can grant that in MLflow's UI, or with "
    "`AuthServiceClient.grant_user_permission`. To remove a study's outdated trials and aliases "
    "takes MANAGE."
)


def is_denial(error: BaseException) -> bool:
    return isinstance(error, MlflowException) and error.error_code == "PERMISSION_DENIED"


def check_access(store: Store, experiments: Iterable[str], model: str | None) -> None:
    """Refuse unless we may write to these experiments and this registered model.

    The check sets a tag of each to the value that it has, which works with any kind of login.
    """
    if not store.location.web_address:
        return
    client, denied = store.client, []

    @contextmanager
    def writing_to(what: str) -> Iterator[None]:
        try:
            yield
        except MlflowException as error:
            # Of an experiment that we may not read, we learn only that its name is taken.
            if not is_denial(error) and error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
            denied.append(what)

    known = {name: f"{e.name!r} (id {e.experiment_id})" for name, e in store.experiments()}
    for name in sorted(experiments):
        with writing_to(f"the experiment {known.get(name, repr(name))}"):
            client.set_experiment_tag(store.experiment_id(name), hidden(EXPERIMENT), name)
    for found in client.search_registered_models(f"name = '{model}'") if model else ():
        if WRITTEN in found.tags:
            with writing_to(f"the registered model {model!r}"):
                client.set_registered_model_tag(found.name, WRITTEN, found.tags[WRITTEN])
    if denied:
        raise GrokopsError(
            f"the tracking server {store.location} would not take the results, so nothing was "
            f"trained. You need the permission EDIT on {', and on '.join(denied)}. {HOW_TO_GRANT}"
        )
