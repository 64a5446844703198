"""Once no package is pending: brings dlt's state in line with the rows that were loaded."""

from collections.abc import Collection
from typing import Any

import dlt
from dlt.common.schema import Schema
from dlt.extract import DltSource

from rivers_dlt import _internals
from rivers_dlt._journal import Journal, tables_of
from rivers_dlt._package import FAILED, Package
from rivers_dlt._state import SOURCE_LEVEL, read_state, write_state
from rivers_dlt._tables import chain_of, columns_of
from rivers_dlt._undo import Undo


def note_losses(pipeline: dlt.Pipeline, journal: Journal) -> None:
    """Fail the families that were given up: by us, by dlt's CLI, or through dlt's settings."""
    package = Package.find(pipeline, journal.load_id)
    if package is None:  # dlt keeps no record of an empty package, or one aborted early
        for family in journal.families:
            family.failed = bool(family.tables)
        return
    refused = {job.root for job in package.jobs() if job.state == FAILED}
    lost = [
        family
        for family in journal.families
        if not family.failed
        and (package.status == "aborted" or refused.intersection(family.tables))
    ]
    if lost:
        undo = Undo(pipeline, journal)
        free = [family for family in undo.withdrawable() if family in lost]
        undo.delete_rows(tables_of(free))
        for family in lost:
            if family not in free:
                family.after = {}  # some of its rows stay, so its state does too
            family.failed = True


def settle_state(pipeline: dlt.Pipeline, journal: Journal, recovered: bool) -> None:
    package = Package.find(pipeline, journal.load_id)
    failed = [family for family in journal.families if family.failed]
    if package is None:
        return
    if package.status == "aborted":
        if journal.refresh:
            # The tables may be gone, so the rewound cursors must go too.
            names = {name for family in journal.families for name in (*family.rows, *family.before)}
            run_empty(pipeline, journal.source, names - {SOURCE_LEVEL}, journal.refresh)
    elif recovered or failed:
        _publish(pipeline, journal)
        _create_tables(pipeline, journal.source, tables_of(failed))


def run_empty(
    pipeline: dlt.Pipeline, source: str, names: Collection[str] = (), refresh: Any = None
) -> None:
    """Load no rows. This sends the state, and carries out a refresh of the named resources."""
    resources = [dlt.resource([], name=name) for name in names]
    pipeline.extract(DltSource(Schema(source), source, resources), refresh=refresh)
    pipeline.normalize()
    pipeline.load()


def _publish(pipeline: dlt.Pipeline, journal: Journal) -> None:
    _internals.sync(pipeline)
    state = read_state(pipeline, journal.source)
    for family in journal.families:
        for key, after in family.after.items():
            # Any other value is from a later load on another machine, and stays.
            if state.get(key, {}) in (family.before[key], after):
                rewound = {} if journal.refresh else family.before[key]
                state[key] = rewound if family.failed else after
    write_state(pipeline, journal.source, state)
    run_empty(pipeline, journal.source)


def _create_tables(pipeline: dlt.Pipeline, source: str, roots: set[str]) -> None:
    """dlt creates only the tables that have jobs, yet records the whole schema as applied."""
    with pipeline.destination_client(source) as client:
        existing = columns_of(client.schema).keys()
        chains = (chain_of(client.schema, root) for root in roots & existing)
        if names := [table for chain in chains for table in chain if table in existing]:
            client.update_stored_schema(names, force=True)
