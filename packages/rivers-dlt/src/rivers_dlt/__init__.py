"""dlt sources as rivers assets. Import this as `rivers.integrations.dlt`.

assets = dlt_assets(my_source, lambda: dlt.pipeline("shop", destination="duckdb"))
rs.CodeRepository([assets]).materialize()
"""

from rivers_dlt.assets import dlt_assets
from rivers_dlt.errors import PendingPackageError, RefusedError
from rivers_dlt.source import DltSourceAssets, output_def

__all__ = ["DltSourceAssets", "PendingPackageError", "RefusedError", "dlt_assets", "output_def"]
