"""Takes functions that hold dlt objects to a worker process. Those objects do not pickle alone."""

import io
import pickle
import sys
from dataclasses import MISSING, dataclass
from importlib import import_module
from typing import Any, Generic, TypeVar

import cloudpickle  # type: ignore[import-untyped]
from dlt import Pipeline
from dlt.common.configuration.specs import BaseConfiguration, configspec
from dlt.extract import DltResource, DltSource, SourceFactory

from rivers_dlt._dlt.resources import unbound_state

T = TypeVar("T")


@dataclass(frozen=True)
class Portable(Generic[T]):
    value: T

    def __reduce__(self) -> tuple[Any, ...]:
        pickled = io.BytesIO()
        _Pickler(pickled).dump(self.value)
        return _unpickle, (pickled.getvalue(),)


def _unpickle(pickled: bytes) -> Portable[Any]:
    return Portable(_Unpickler(io.BytesIO(pickled)).load())


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, module: str) -> dict[str, Any]:
        return vars(import_module(module))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, value: Any) -> str | None:
        """dlt's decorators hold on to all globals of a function's module."""
        name = value.get("__name__") if type(value) is dict else None
        is_globals = (
            isinstance(name, str) and getattr(sys.modules.get(name), "__dict__", 0) is value
        )
        return name if is_globals else None

    def reducer_override(self, value: Any) -> Any:
        is_dlts = isinstance(value, SourceFactory | DltResource | DltSource | Pipeline)
        # Besides: the sentinel that cursors compare by identity, and dlt's renamed caches.
        if is_dlts or value is MISSING or hasattr(type(value), "cache_clear"):
            for module in list(sys.modules.values()):
                for name, held in list(getattr(module, "__dict__", {}).items()):
                    if held is value and module is not sys.modules["__main__"]:
                        return getattr, (module, name)
        if state := unbound_state(value):
            return object.__new__, (type(value),), state
        if _is_generated_spec(value):
            hints, empty = value.__annotations__, value()
            fields = {name: getattr(empty, name) for name in hints}
            fields |= {"__annotations__": hints, "__module__": value.__module__}
            return _generate_spec, (value.__name__, value.__bases__, fields)
        return super().reducer_override(value)


def _is_generated_spec(value: Any) -> bool:
    """dlt makes a class of each decorated function's arguments. A worker's module may lack it."""
    return (
        isinstance(value, type)
        and value.__bases__ == (BaseConfiguration,)
        and value.__name__.endswith("Configuration")
        and not value.__module__.startswith("dlt.")
        and all(name.startswith("_") or name in value.__annotations__ for name in vars(value))
    )


def _generate_spec(name: str, bases: tuple[type, ...], fields: dict[str, Any]) -> Any:
    return configspec(type(name, bases, fields))
