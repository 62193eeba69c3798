"""Format 1 left some database passwords in the descriptions of registered models."""

import ast
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from mlflow.exceptions import MlflowException
from sqlalchemy.exc import ArgumentError

from grokops.tracking.access import is_denial
from grokops.tracking.location import without_credentials
from grokops.tracking.store import Store, all_pages

log = logging.getLogger("grokops")
# The URI in our own snippet, which a user may since have copied to another model or written around.
_QUOTED_URI = re.compile(r"(?<=numpy as np\nmlflow\.set_tracking_uri\().*(?=\))")


def remove_passwords(store: Store) -> None:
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
    """Return whether the description held a password."""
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
