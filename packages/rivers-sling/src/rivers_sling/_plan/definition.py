"""A replication and its outputs, as they were defined."""

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from rivers_sling._sling.document import Config, Document
from rivers_sling._sling.stream import SlingStream
from rivers_sling.errors import RefusedError


@dataclass(frozen=True, kw_only=True)
class Output:
    stream: SlingStream  # a `{key}` whose value comes from the environment is not filled in
    position: int  # in the file; the key may be known only in a run
    match: str | None  # the table or file, if it comes from an expanded wildcard
    deps: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Definition:
    document: Document
    config: Config
    outputs: Mapping[str, Output]

    def upstream(self, output: str) -> set[str]:
        """The outputs of this replication that it depends on, directly or not."""
        found: set[str] = set()
        due = [output]
        while due:
            new = {dep for dep in self.outputs[due.pop()].deps if dep in self.outputs} - found
            found |= new
            due += new
        return found

    def in_order(self) -> list[str]:
        """File order, but each output after those that it depends on."""
        graph = {n: [d for d in o.deps if d in self.outputs] for n, o in self.outputs.items()}
        if not any(graph.values()):
            return list(graph)
        sorter = TopologicalSorter(graph)
        try:
            sorter.prepare()
        except CycleError as error:
            raise RefusedError(
                f"The deps of {' -> '.join(error.args[1])} form a cycle. Remove one of them."
            ) from None
        positions = {name: position for position, name in enumerate(graph)}
        ordered: list[str] = []
        ready: list[str] = []
        while sorter.is_active():
            ready = sorted([*ready, *sorter.get_ready()], key=positions.__getitem__)
            ordered.append(ready.pop(0))
            sorter.done(ordered[-1])
        return ordered
