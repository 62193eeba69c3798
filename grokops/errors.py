"""The errors that grokops explains to its user in one message, without a traceback."""


class GrokopsError(Exception):
    """Work could not go on: a locked, full or unreachable store, or a lost cluster."""


class InputError(GrokopsError, ValueError):
    """A spec, file or flag was refused. The command line exits with 2."""
