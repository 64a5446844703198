"""Ends an extraction when its run is cancelled."""

import inspect
from typing import Any

from dlt.extract import DltSource
from dlt.extract.items_transform import ItemTransform

from rivers_dlt._shared.cancel import Cancellation
from rivers_dlt.errors import CancelledError


def check(cancellation: Cancellation) -> None:
    if cancellation.is_requested(ask_now=True):
        raise CancelledError


def stop_when_cancelled(source: DltSource, cancellation: Cancellation, *, gently: bool) -> None:
    """A gentle stop closes the generators, and lets dlt write what they have given."""
    generators: list[Any] = []
    for resource in set(source.resources.extracted):
        resource.add_step(_Stop(cancellation, generators, gently), insert_at=1)


class _Stop(ItemTransform[Any, dict[str, Any]]):
    def __init__(self, cancellation: Cancellation, generators: list[Any], gently: bool) -> None:
        super().__init__(lambda item: item)
        self._cancellation = cancellation
        self._generators = generators
        self._gently = gently

    def bind(self, pipe: Any) -> "_Stop":
        if inspect.isgenerator(pipe.gen):
            self._generators.append(pipe.gen)
        return self

    def __call__(self, item: Any, meta: Any = None) -> Any:
        if self._cancellation.is_requested():
            if not self._gently:
                raise CancelledError
            for generator in self._generators:
                if not generator.gi_running:  # in one of dlt's threads; its next item closes it
                    generator.close()
        return item
