"""The errors that NumPy has no class for."""


class TraceError(TypeError):
    """The code cannot be traced faithfully. The message says what to write instead."""

    __module__ = "mgbcore"


class StaleProgramError(Exception):
    """A length that was fixed while tracing differs in this call, so it must be traced again."""
