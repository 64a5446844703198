"""sling replications as rivers assets. Import this as `rivers.integrations.sling`.

assets = sling_assets("replication.yaml")
rs.CodeRepository([assets], resources={"sling": SlingResource()}).materialize()
"""

from rivers_sling._sling.connection import SlingConnection
from rivers_sling._sling.stream import SlingStream
from rivers_sling.assets import sling_assets
from rivers_sling.errors import RefusedError, SlingError
from rivers_sling.replication import SlingReplication
from rivers_sling.resource import SlingResource

__all__ = [
    "RefusedError",
    "SlingConnection",
    "SlingError",
    "SlingReplication",
    "SlingResource",
    "SlingStream",
    "sling_assets",
]
