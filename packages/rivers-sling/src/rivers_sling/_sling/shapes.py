"""The columns that a stream brought, from the DDL of its temp table in sling's debug log."""

import re
from collections.abc import Mapping

Shape = Mapping[str, str]  # each column's type, by its name in lower case

_NAME = r"""(?:"(?:[^"]|"")+"|`(?:[^`]|``)+`)"""
_CREATE = re.compile(rf"create (?:\w+ )?table (?:if not exists )?(\S.*?) \(({_NAME} .*)", re.S)
_ADD = re.compile(rf"alter table (\S.*?) add (?:column )?({_NAME} .*)", re.S)
_COLUMN = re.compile(rf"(?:^|,\s)\s*({_NAME}) (?:nullable\()?([a-z][\w ]*(?:\([\d, ]*\))?)", re.I)
# sling's DDL and the catalogs spell one type in several ways.
_KINDS = {
    "integer": r"int|integer|smallint|mediumint",
    "bigint": r"bigint|int64",
    "decimal": r"(big)?numeric|decimal|number",
    "float": r"double|real|float\d*",
    "boolean": r"bool|boolean",
    "text": r"character|n?char|n?varchar2?|string|\w*text|jsonb?|uuid",
    "binary": r"bytea|\w*blob|\w*binary",
    "date": r"date",
    "timestamptz": r"timestamp_?tz|timestamp with|datetimeoffset",
    "timestamp": r"timestamp(_ntz)?|datetime\d*",
}


def columns_in(statement: str) -> tuple[str, Shape] | None:
    """The table that a statement creates or adds a column to, and those columns."""
    if not (found := _CREATE.match(statement) or _ADD.match(statement)):
        return None
    return found[1], shape_of({name[1:-1]: kind for name, kind in _COLUMN.findall(found[2])})


def shape_of(columns: Mapping[str, str]) -> Shape:
    """A type that we do not know becomes "", which differs from none."""
    own = {name.lower(): kind for name, kind in columns.items() if not name.startswith("_sling_")}
    return {name: _kind(kind.lower()) for name, kind in own.items()}


def _kind(spelled: str) -> str:
    return next((kind for kind, form in _KINDS.items() if re.match(rf"({form})\b", spelled)), "")
