"""rivers fills a function's parameters by their names and annotations."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Hints = Mapping[str, Any]  # by parameter; `inspect.Parameter.empty` where there is none


def asking_for(hints: Hints, body: Callable[[dict[str, Any]], Any]) -> Callable[..., Any]:
    """A function with these parameters, which hands their values to `body`."""

    def call(*args: Any, **named: Any) -> Any:
        return body(dict(zip(hints, args, strict=False)) | named)

    def generate(*args: Any, **named: Any) -> Iterator[Any]:
        yield from call(*args, **named)

    function: Any = generate if inspect.isgeneratorfunction(body) else call
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    parameters = [inspect.Parameter(name, kind, annotation=hint) for name, hint in hints.items()]
    function.__signature__ = inspect.Signature(parameters)
    function.__annotations__ = {name: hint for name, hint in hints.items() if hint is not empty}
    return function  # type: ignore[no-any-return]
