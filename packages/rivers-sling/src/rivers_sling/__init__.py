"""sling replications as rivers assets. Import this as `rivers.integrations.sling`."""

from rivers_sling._assets import sling_assets
from rivers_sling._connection import SlingConnection
from rivers_sling._errors import SlingError
from rivers_sling._replication import SlingReplication
from rivers_sling._resource import SlingResource
from rivers_sling._stream import SlingStream

__all__ = [
    "SlingConnection",
    "SlingError",
    "SlingReplication",
    "SlingResource",
    "SlingStream",
    "sling_assets",
]
