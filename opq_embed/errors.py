"""Failures that reach the user as one message and an exit status."""


class OpqError(Exception):
    """The message names the file (and the tensor or node), the cause and the remedy."""

    exit_status = 2


class InputError(OpqError, ValueError):
    """Bad usage or input."""


class ToolError(OpqError):
    """A compiler or emulator is missing or failed."""


class CheckError(OpqError):
    """A check failed, or a budget cannot be met."""

    exit_status = 1
