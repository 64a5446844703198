"""Whose fault a failed delivery is, whether it may pass, and the error that users get."""

from collections.abc import Sequence

import dlt
from dlt.common.exceptions import TerminalException
from dlt.common.schema import Schema
from dlt.load.configuration import LoaderConfiguration
from dlt.pipeline.exceptions import PipelineStepFailed

from rivers_dlt._dlt.failures import load_failed, step_failed
from rivers_dlt._dlt.schema import root_of
from rivers_dlt._plan.reads import Group
from rivers_dlt._run.commit import TableFailed


def culprit(schema: Schema, groups: Sequence[Group], error: Exception) -> Group | None:
    if isinstance(error, TableFailed):
        root = error.root
    else:  # dlt names the file that it could not normalize
        job_id = getattr(getattr(error, "exception", None), "job_id", None) or ""
        root = root_of(schema, job_id.partition(".")[0])
    return next((group for group in groups if root in group.tables), None)


def is_terminal(error: Exception) -> bool:
    return isinstance(error.error if isinstance(error, TableFailed) else error, TerminalException)


def may_pass(settings: LoaderConfiguration, error: Exception, tries: int) -> bool:
    return not is_terminal(error) and tries < (settings.raise_on_max_retries or 5)


def failure(
    pipeline: dlt.Pipeline,
    settings: LoaderConfiguration,
    load_id: str,
    error: Exception,
    tries: int,
) -> Exception:
    if isinstance(error, PipelineStepFailed):
        return step_failed(pipeline, error.step, load_id, error.exception)
    if isinstance(error, TableFailed):
        if not error.path:
            return error.error
        return load_failed(pipeline, settings, load_id, error.path, tries, error.error)
    return step_failed(pipeline, "load", load_id, error)
