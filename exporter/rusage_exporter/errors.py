"""Errors that end a command with a message and no traceback."""


class UsageError(ValueError):
    """A flag or the configuration file is wrong. The exit status is 2."""


class CommandError(Exception):
    """The command could not do its job. The exit status is 1."""
