"""Makes the errors that dlt's loader would raise, and tells which a retry may cure."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dlt
from dlt.common import pendulum
from dlt.common.destination.exceptions import DestinationHasFailedJobs
from dlt.common.exceptions import TerminalException
from dlt.common.storages.load_package import LoadJobInfo, ParsedLoadJobFileName
from dlt.extract.exceptions import PipeException
from dlt.load.configuration import LoaderConfiguration
from dlt.load.exceptions import LoadClientJobRetry
from dlt.pipeline.exceptions import PipelineStepFailed
from dlt.pipeline.helpers import retry_load

from rivers_dlt._dlt.versions import JobRefused, is_schema_conflict
from rivers_dlt._shared.policy import causes
from rivers_dlt.errors import CancelledError, PendingPackageError, RefusedError

_may_pass = retry_load(("sync", "extract", "normalize", "load"))


def is_passing(error: BaseException) -> bool:
    if isinstance(error, PendingPackageError):
        return error.__cause__ is not None and is_passing(error.__cause__)
    if any(isinstance(cause, RefusedError | CancelledError) for cause in causes(error)):
        return False
    return is_schema_conflict(error) or _may_pass(error)


def vanished_resource(error: BaseException) -> str | None:
    """The resource whose table SQLAlchemy could not find, if that is what failed."""
    chain = list(causes(error))
    if not any(type(cause).__name__ == "NoSuchTableError" for cause in chain):
        return None
    return next((c.pipe_name for c in chain if isinstance(c, PipeException)), None)


def step_failed(
    pipeline: dlt.Pipeline, step: Any, load_id: Any, error: BaseException
) -> PipelineStepFailed:
    """As `Pipeline.run` wraps an error, but without its advice on pending packages."""
    failed = PipelineStepFailed(pipeline, step, load_id, error)
    failed.__cause__ = failed.__context__ = error
    return failed


@contextmanager
def as_step(pipeline: dlt.Pipeline, step: str) -> Iterator[None]:
    try:
        yield
    except PipelineStepFailed:
        raise
    except Exception as error:
        raise step_failed(pipeline, step, None, error) from error


def load_failed(
    pipeline: dlt.Pipeline,
    settings: LoaderConfiguration,
    load_id: str,
    path: Path,
    tries: int,
    error: Exception,
) -> Exception:
    """What dlt raises, with these settings, when the job in this file fails."""
    if isinstance(error, RefusedError):
        return error
    name, text = ParsedLoadJobFileName.parse(path.name), f"{type(error).__name__}: {error}"
    is_terminal = isinstance(error, TerminalException)
    failed: Exception
    if is_terminal and not settings.raise_on_failed_jobs:
        job = LoadJobInfo("failed_jobs", str(path), 0, pendulum.now(), 0, name, text)
        failed = DestinationHasFailedJobs(pipeline.destination.destination_name, load_id, [job])
    elif is_terminal:
        failed = JobRefused(load_id, name.job_id(), text, error)
    else:
        failed = LoadClientJobRetry(load_id, name.job_id(), tries, tries, text, error)
    # dlt's own text advises calls that do not reach held rows.
    failed.args = (f"Job {name.job_id()} of load {load_id} was rolled back. {text}",)
    failed.__cause__ = error
    is_wrapped = not isinstance(failed, DestinationHasFailedJobs)
    return step_failed(pipeline, "load", load_id, failed) if is_wrapped else failed
