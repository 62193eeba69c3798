"""A failing disk, database or server, as one message that says what to do."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from grokops.errors import GrokopsError
from grokops.tracking.access import HOW_TO_GRANT, is_denial
from grokops.tracking.artifacts import ArtifactStoreError
from grokops.tracking.location import Location, without_credentials

_RESUME = "Nothing stored is lost: mend that, then run the same command to go on."


@contextmanager
def explained(location: Location) -> Iterator[None]:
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
