"""The errors that the plugin adds to dlt's own."""

from collections.abc import Collection

from dlt.common.exceptions import TerminalException


class PendingPackageError(RuntimeError):
    """Rows of an earlier run can neither be loaded nor be read again from their source."""


class RefusedError(ValueError, TerminalException):
    """The load, as it was asked for, would lose or repeat rows."""


class DriftError(RefusedError):
    """The source has changed shape, and `on_drift` is "fail"."""

    # Not an argument: an error that its text cannot rebuild breaks a pool of workers.
    resources: Collection[str] = ()


class CancelledError(RuntimeError, TerminalException):
    """The run was cancelled."""

    def __str__(self) -> str:
        return "The run was cancelled, so its load was stopped."
