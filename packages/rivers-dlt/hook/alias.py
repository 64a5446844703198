from rivers_dlt import *  # noqa: F403
from rivers_dlt import __all__ as __all__
