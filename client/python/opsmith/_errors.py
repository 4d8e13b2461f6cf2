"""The exceptions, which match the command line's exit statuses."""


class Error(Exception):
    """The work failed."""

    __module__ = "opsmith"


class InputError(Error, ValueError):
    """A workload, an option or a tensor is at fault."""

    __module__ = "opsmith"
