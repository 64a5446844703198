"""Tells a key that plain dicts have lost from one that some rows or one page left out."""

from collections.abc import Mapping
from dataclasses import dataclass

# A stamp gives each key the number of rows that have all had it, or one of these words.
_MISSED = "missed"  # by the last page, after enough rows had it
_OPTIONAL = "optional"
VANISHED = "vanished"

_ENOUGH_ROWS = 20  # fewer may all have an optional key by chance


@dataclass(frozen=True, kw_only=True)
class Fields:
    """The keys of one read's rows."""

    rows: int
    pages: int
    in_some: set[str]
    in_all: set[str]

    def after(self, known: Mapping[str, int | str], *, may_vanish: bool) -> dict[str, int | str]:
        """What is known of each key, once this read has been added."""
        if not self.pages:
            return dict(known)
        names = sorted({*known, *self.in_some})
        return {name: self._next(name, known.get(name, 0), may_vanish) for name in names}

    def _next(self, name: str, was: int | str, may_vanish: bool) -> int | str:
        if name in self.in_all and isinstance(was, int):
            return min(was + self.rows, _ENOUGH_ROWS)
        if may_vanish and name not in self.in_some and was in (_ENOUGH_ROWS, _MISSED):
            return VANISHED if was == _MISSED or self.pages > 1 else _MISSED
        return _OPTIONAL
