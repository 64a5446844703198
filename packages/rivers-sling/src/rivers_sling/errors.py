"""The errors that the plugin raises."""


class SlingError(RuntimeError):
    """Sling did not load a stream. The message gives each stream's cause."""

    may_pass = True


class RefusedError(ValueError):
    """The load cannot run as it was asked for, or would lose or repeat rows."""
