"""Turning the failure of a disk, database or server into one message that says what to do."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from grokops.errors import GrokopsError
from grokops.storage.location import Location, without_credentials
from grokops.tracking.artifacts import ArtifactStoreError
from grokops.tracking.store import Store
from grokops.tracking.tags import EXPERIMENT, WRITTEN, hidden

_RESUME = "Nothing stored is lost: mend that, then run the same command to go on."


@contextmanager
def explained(location: Location) -> Iterator[None]:
    """Sign in for the block, and re-raise any storage failure as a GrokopsError with advice."""
    try:
        with location.signed_in():
            yield
    except (OSError, sqlite3.Error, SQLAlchemyError, MlflowException) as error:
        # MLflow's errors may quote the URI, and Python would print them as the cause.
        has_credentials = without_credentials(location.uri) != location.uri
        raise GrokopsError(_explain(location, error)) from (None if has_credentials else error)


def _first_line(location: Location, error: BaseException) -> str:
    text = str(error).replace(location.uri, without_credentials(location.uri))
    # An artifact store's address, which the server chooses, may have a login of its own.
    return re.sub(r"(?<=://)[^/\s]*@", "", text).partition("\n")[0][:500]


def _explain(location: Location, error: BaseException) -> str:
    if isinstance(error, ArtifactStoreError):
        return f"{_first_line(location, error)}. {_RESUME}"
    cause = error
    while (deeper := cause.__cause__ or cause.__context__) and not isinstance(cause, sqlite3.Error):
        cause = deeper
    reason = _first_line(location, cause)
    if is_denial(error):
        return (
            f"the tracking server {location} denied a request: {reason}. You need EDIT on the "
            f"experiments and the registered model that this command writes to. {HOW_TO_GRANT}"
        )
    if location.web_address and not isinstance(error, OSError | SQLAlchemyError):
        return f"the tracking server {location} did not take a request: {reason}. {_RESUME}"
    return f"could not use the store {location}: {reason}. {_RESUME}"


HOW_TO_GRANT = (
    "Their owner or an admin can grant that in MLflow's UI, or with "
    "`AuthServiceClient.grant_user_permission`. To remove a study's outdated trials and aliases "
    "takes MANAGE."
)


def is_denial(error: BaseException) -> bool:
    return isinstance(error, MlflowException) and error.error_code == "PERMISSION_DENIED"


def check_access(store: Store, experiments: Iterable[str], model: str | None) -> None:
    """Refuse to go on unless the user may write to these experiments and this registered model.

    The check sets a tag on each to the value it already has, which works with any kind of login.
    """
    if not store.location.web_address:
        return
    client, denied = store.client, []

    @contextmanager
    def writing_to(what: str) -> Iterator[None]:
        try:
            yield
        except MlflowException as error:
            # If we may not read an experiment, the server says only that its name is taken.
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
