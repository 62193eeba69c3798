"""A failing disk, database or server, as one message that says what to do."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from grokops.errors import GrokopsError
from grokops.tracking.location import Location, redact

_RESUME = "Nothing stored is lost: mend that, then run the same command to go on."


@contextmanager
def explained(location: Location) -> Iterator[None]:
    try:
        with location.signed_in():
            yield
    except (OSError, sqlite3.Error, SQLAlchemyError, MlflowException) as error:
        raise GrokopsError(redact(_explain(location, error))) from error


def _explain(location: Location, error: BaseException) -> str:
    cause = error
    while (deeper := cause.__cause__ or cause.__context__) and not isinstance(cause, sqlite3.Error):
        cause = deeper
    reason = str(cause).partition("\n")[0][:500]
    if location.web_address and not isinstance(error, OSError | SQLAlchemyError):
        return f"the tracking server {location} did not take a request: {reason}. {_RESUME}"
    return f"could not use the store {location}: {reason}. {_RESUME}"
