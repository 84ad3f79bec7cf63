"""Errors that are the user's to mend."""


class InputError(ValueError):
    """Wrong usage or unreadable input. The message is one line that names the cause; the exit status is 2."""


class ForeignFileError(InputError):
    """A file of some other kind, as opposed to a damaged one of the right kind."""
