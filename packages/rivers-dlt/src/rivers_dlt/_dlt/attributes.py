"""Changes one of dlt's objects for a while."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def replaced(owner: object, **values: object) -> Iterator[None]:
    with ExitStack() as restore:
        for name, value in values.items():
            if name in vars(owner):
                restore.callback(setattr, owner, name, getattr(owner, name))
            else:
                restore.callback(delattr, owner, name)
            setattr(owner, name, value)
        yield
