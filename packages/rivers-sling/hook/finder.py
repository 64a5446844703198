"""Serves `rivers.integrations.NAME` from the `rivers.integrations` entry-point group.

Python runs this at every start, so the module level imports nothing but `sys`.
"""

import sys

GROUP = "rivers.integrations"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class PluginFinder:
    """A meta-path finder, and the loader of what it finds."""

    entry_point_group = GROUP

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        package, _, plugin = name.rpartition(".")
        if package != GROUP:
            return None
        from importlib.metadata import entry_points
        from importlib.util import spec_from_loader

        for entry_point in entry_points(group=GROUP, name=plugin):
            return spec_from_loader(name, self, origin=entry_point.module)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: "ModuleSpec") -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        from importlib import import_module

        assert module.__spec__ is not None
        plugin = import_module(str(module.__spec__.origin))
        # Copied, because swapping the entry in sys.modules races between threads.
        for name in ("__all__", "__doc__", *plugin.__all__):
            setattr(module, name, getattr(plugin, name))


def install() -> None:
    """Put the finder first, unless another plugin's copy is there."""
    if all(getattr(finder, "entry_point_group", None) != GROUP for finder in sys.meta_path):
        sys.meta_path.insert(0, PluginFinder())
