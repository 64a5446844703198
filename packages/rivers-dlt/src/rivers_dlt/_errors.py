"""Our errors, and which errors a retry may cure."""

from dlt.common.exceptions import TerminalException
from dlt.pipeline.helpers import retry_load

from rivers_dlt._retry import causes
from rivers_dlt._versions import is_schema_conflict

_may_pass = retry_load(("sync", "extract", "normalize", "load"))


class PendingPackageError(RuntimeError):
    """An earlier load package can neither be finished nor be read again from its source."""


class RefusedError(ValueError, TerminalException):
    """The load, as it was asked for, would lose or repeat rows."""


def stuck(load_id: str, reason: object) -> PendingPackageError:
    return PendingPackageError(
        f"Load package {load_id} cannot be finished, and dropping it could lose or repeat rows. "
        "Mend the cause below and run again, or give up its unloaded rows by running once "
        f'with load(..., on_pending="abort").\n\n{reason}'
    )


def is_passing(error: BaseException) -> bool:
    if isinstance(error, PendingPackageError):
        return error.__cause__ is not None and is_passing(error.__cause__)
    if any(isinstance(cause, RefusedError) for cause in causes(error)):
        return False
    return is_schema_conflict(error) or _may_pass(error)
