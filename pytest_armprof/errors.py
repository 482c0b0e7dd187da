"""The errors that are shown to users as one message, with no traceback."""


class ArmprofError(Exception):
    """Something the user can put right. The message names the cause and the next step."""


class UnavailableError(ArmprofError):
    """This machine or installation lacks what was asked for."""
