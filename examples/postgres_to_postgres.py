"""Postgres to Postgres: a wildcard that is copied whole, and events by day.

Set SOURCE_URL and WAREHOUSE_URL, and fill the source from postgres_seed.sql.
"""

from datetime import datetime
from pathlib import Path

import rivers as rs
from rivers.integrations.sling import SlingConnection, SlingReplication, SlingResource, sling_assets

import offline  # noqa: F401

HERE = Path(__file__).parent
RETRY = rs.RetryPolicy(3, backoff=rs.Backoff.exponential(2))

sling = SlingResource(
    connections=[
        SlingConnection(name="SOURCE", url="${SOURCE_URL}"),
        SlingConnection(name="WAREHOUSE", url="${WAREHOUSE_URL}"),
    ],
)

# One asset for each table that crm.* matches when this module is loaded.
crm = sling_assets(
    sling.expand(SlingReplication(HERE / "postgres_crm.yaml")),
    name="crm",
    describe=True,
    retry=RETRY,
)

events = sling_assets(
    HERE / "postgres_events.yaml",
    name="events",
    partitions_def=rs.PartitionsDefinition.daily(datetime(2025, 1, 1), datetime(2025, 2, 1)),
    retry=RETRY,
)

repo = rs.CodeRepository(assets=[crm, events], resources={"sling": sling})
