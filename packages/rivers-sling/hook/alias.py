from rivers_sling import *  # noqa: F403
from rivers_sling import __all__ as __all__
