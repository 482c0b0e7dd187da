"""The errors that are shown to users as one message, with no traceback."""


class ArmprofError(Exception):
    """An error that the user can fix. The message names the cause and the next step."""


class UnavailableError(ArmprofError):
    """This machine or installation lacks what was asked for."""
