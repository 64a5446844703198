"""Takes a second look at what sling's log says of a stream."""

from contextlib import suppress
from dataclasses import replace

from rivers_sling._databases.base import Check
from rivers_sling._plan.jobs import Job, Planner
from rivers_sling._sling.objects import object_of
from rivers_sling._sling.outcomes import Failure, Load
from rivers_sling._sling.stream import REPLACING_MODES, fails_when_empty, mode_of, option, setting
from rivers_sling.errors import SlingError


def judge(planner: Planner, job: Job, result: Load | Failure, check: Check) -> Load | Failure:
    if isinstance(result, Failure):
        # These can run after the commit, and before sling reports the rows.
        runs_late = option(job.stream, "target_options", "post_sql") or setting(job.stream, "hooks")
        return replace(
            result,
            cause=planner.target.explain(result.cause),
            is_certain=result.is_certain and not (runs_late and result.was_writing),
        )
    try:
        cause = planner.source.check_read(job.stream, result) or check(result)
    except (SlingError, OSError) as error:
        return Failure(f"its result could not be checked: {error}", is_certain=False)
    if not (cause or result.rows) and fails_when_empty(job.stream):
        cause = "it brought no rows, and has `on_empty: fail`"
    if not cause and _has_left_old_rows(planner, job, result):
        cause = (
            "its source is empty, and sling left the target's old rows. Empty the target yourself, "
            "and leave SLING_ALLOW_EMPTY unset"
        )
    return Failure(cause) if cause else result


def _has_left_old_rows(planner: Planner, job: Job, load: Load) -> bool:
    # Without a count, a pattern has matched no file. That is a late source, not an empty one.
    if load.has_written or not load.has_count or mode_of(job.stream) not in REPLACING_MODES:
        return False
    if planner.target.holds_files:
        return True
    with suppress(Exception):
        return planner.target.count_if_there(load.object or object_of(job.stream)) > 0
    return True
