"""The errors that grokops explains to its user in one message, without a traceback."""

import linecache
import traceback


class GrokopsError(Exception):
    """Work could not go on: a locked, full or unreachable store, or a lost cluster."""


class InputError(GrokopsError, ValueError):
    """A spec, file or flag was refused. The command line exits with 2."""


def cause_of(error: BaseException) -> str:
    """An exception from a user's plug-in, in a line, with the place in their code if it has one."""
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
