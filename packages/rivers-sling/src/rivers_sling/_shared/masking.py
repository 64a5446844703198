"""Replaces secrets in text with `***`."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, quote_plus, unquote

MASK = "***"
# Shorter text turns up by chance, and masking it would mangle the log.
MIN_LENGTH = 4

_SECRET_NAME = re.compile(
    r"passw|passphrase|pwd|secret|token|credential|authorization|signature|conn_str|key_body"
    r"|(?:^|[_-])(?:pass|sig|sas)(?:$|[_-])|(?<!primary_)(?<!update_)(?<!merge_)key(?:_id)?$",
    re.IGNORECASE,
)
# Up to the `@`, or, in a URL that is cut short, whatever is no port.
_URL_PASSWORD = re.compile(r"""://[^\s:/\[]*:(\S+(?=@)|(?!\d+(?![^\s/?"'`,;:.)]))[^\s/"]+)""")
_GO_VERB = re.compile(r"%[-+# 0]*\d*(?:\.\d*)?(.)", re.DOTALL)


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def secrets_in(value: object, name: str = "") -> Iterator[str]:
    """Values under secret names, and the secrets of connection strings, at any depth."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from secrets_in(item, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item, name)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        if is_secret_name(name):
            yield str(value)
        yield from _connection_string_secrets(str(value))


def _connection_string_secrets(text: str) -> Iterator[str]:
    # No URL parser: the strings that leak are the ones that do not parse.
    with_host = re.match(r"(?:[^@]*?/+)?[^:/]*:(?!//)(.+)@", text, re.DOTALL)
    if found := with_host or _URL_PASSWORD.search(text):
        yield found[1]
        yield from _pieces(found[1], r"[/?#@:]")
    for name, value in re.findall(r"(?:^|[?&; ])([\w-]+)=(.+?)(?=[&;]| [\w-]+=|$)", text):
        if is_secret_name(name):
            yield value.strip("'\"")


def _pieces(secret: str, separators: str) -> list[str]:
    """A parser that trips over a separator quotes what came before or after it."""
    return [piece for piece in re.split(separators, secret) if len(piece) >= MIN_LENGTH]


class Masker:
    """Masks the given secrets, in the spellings that tools print, and any URL's password."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._spellings = {
            spelling for secret in secrets for spelling in _spellings(secret) if spelling.strip()
        }

    def __call__(self, text: str) -> str:
        # Spans are joined first, so that secrets which overlap leave nothing of each other.
        spans = [found.span(1) for found in _URL_PASSWORD.finditer(text)]
        for spelling in self._spellings:
            if spelling in text:
                pattern = re.escape(spelling)
                if len(spelling) < MIN_LENGTH:
                    pattern = rf"(?<![^\W_]){pattern}(?![^\W_])"
                spans += [found.span(1) for found in re.finditer(f"(?=({pattern}))", text)]
        pieces: list[str] = []
        position = 0
        for start, end in sorted(spans):
            if start > position or not pieces:
                pieces += [text[position:start], MASK]
            position = max(position, end)
        return "".join(pieces) + text[position:]


def _spellings(secret: str) -> Iterator[str]:
    lines = _pieces(secret.strip(), r"\s*(?:[\r\n]|\\n)\s*")
    words = _pieces(unquote(secret), r"\s")
    for text in {secret, unquote(secret), *lines, *words}:
        escaped = json.dumps(text, ensure_ascii=False)[1:-1]
        yield from (escaped, json.dumps(text)[1:-1], repr(text)[1:-1])
        yield re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", escaped)  # Go's JSON
        raw = text.encode(errors="surrogateescape")
        for encoded in {text, quote_plus(raw), *(quote(raw, s) for s in ("", "/", "$&+,;="))}:
            yield encoded
            # sling passes messages through Go's Sprintf, which garbles each `%`.
            yield _GO_VERB.sub(r"%!\1(MISSING)", encoded + "@").removesuffix("@")
