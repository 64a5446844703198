"""dlt sources as rivers assets. Import this as `rivers.integrations.dlt`."""

from rivers_dlt._assets import dlt_assets
from rivers_dlt._errors import PendingPackageError
from rivers_dlt._source import DltSourceAssets, output_def

__all__ = ["DltSourceAssets", "PendingPackageError", "dlt_assets", "output_def"]
