"""Failures that a user can act on. A job prints their message without a stack trace."""


class SocialRecError(Exception):
    """The run cannot go on, for the reason in the message."""

    exit_status = 1


class InputError(SocialRecError, ValueError):
    """Bad input or settings. The message names the cause, and a job exits with status 2."""

    exit_status = 2


class GateError(SocialRecError):
    """The run finished, but its quality is below what the settings demand."""

    exit_status = 3
