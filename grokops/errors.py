"""The errors that grokops explains to its user in one message, without a traceback."""

import linecache
import traceback


class GrokopsError(Exception):
    """Work could not go on, as when a store is locked, full or unreachable, or a cluster lost."""


class InputError(GrokopsError, ValueError):
    """A spec, file or flag was refused. The command line exits with 2."""


def cause_of(error: BaseException) -> str:
    """Describe a plug-in's exception in one line, with its place in the user's code if known."""
    if isinstance(error, GrokopsError):
        return str(error)
    places = [
        f" (in {frame.f_code.co_qualname}: {text})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith("grokops_plugin_")
        and (text := linecache.getline(frame.f_code.co_filename, line).strip())
    ]
    message = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {message}{''.join(places[-1:])}"
