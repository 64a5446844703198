"""Runs of plain dlt and of rivers-dlt 0.1.0, which leave something for an upgrade to open."""

import json
import os
import signal
from contextlib import suppress

import dlt
import pyarrow as pa
from dlt.common.storages import PackageStorage
from dlt.load import Load
from dlt.pipeline.exceptions import PipelineStepFailed

from warehouse import Warehouse, growing, plain, rows, source, upto  # noqa: F401

TABLES = ["appended", "arrow", "merged", "replaced", "queue"]


def every_kind(count, *, with_queue=True):
    """The queue gives the last ten rows."""
    resources = [
        growing("appended", lambda: rows(count)),
        growing("arrow", lambda: pa.table({"id": upto(count)})),
        growing("merged", lambda: rows(count), write_disposition="merge", primary_key="id"),
        plain("replaced", lambda: rows(count), write_disposition="replace"),
        plain("queue", lambda: rows(count)[-10:] if with_queue else []),
    ]
    return source(*resources)


def die_after_loading(table):
    """Between that job's commit and dlt's note of it, or else before the load is recorded."""
    note = PackageStorage.save_pending_transition

    def die(*_, **__):
        os.kill(os.getpid(), signal.SIGKILL)

    def note_or_die(self, load_id, name, *rest):
        return (die if name.startswith(f"{table}.") else note)(self, load_id, name, *rest)

    PackageStorage.save_pending_transition = note_or_die
    Load.complete_package = die


def load(program, house, counts, killed_at=None):
    os.environ["LOAD__WORKERS"] = "1"  # so that one job is in doubt at most
    for count in counts:
        if killed_at and count == counts[-1]:
            die_after_loading(killed_at)
        if program == "plain":
            with suppress(PipelineStepFailed):
                house.pipeline().run(every_kind(count))
        else:
            assert dlt.Pipeline.__init__.__code__.co_filename.endswith("_internals.py")
            outcome = house.repo(lambda count=count: every_kind(count)).run()
            with open("versions.json", "w") as file:
                json.dump(outcome.versions, file)
