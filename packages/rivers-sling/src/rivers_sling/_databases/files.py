"""File systems: the local disk, and buckets and servers."""

import glob
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from rivers_sling._databases.base import Check, Database, Declared
from rivers_sling._databases.formats import declared_by
from rivers_sling._sling.client import ONE_THREAD
from rivers_sling._sling.failures import refusal
from rivers_sling._sling.objects import Table, object_of
from rivers_sling._sling.outcomes import Load
from rivers_sling._sling.stream import REPLACING_MODES, SlingStream, mode_of, option

_PART = re.compile(r"data_\d+\.parquet")
_PLAIN_NAME = re.compile(r"[a-zA-Z\d][\w.-]*", re.ASCII)
_REMOTE: tuple[str, ...] = (
    "filesys",
    "s3",
    "gs",
    "azure",
    "abfs",
    "abfss",
    "gdrive",
    "ftp",
    "sftp",
    "http",
)


class Files(Database):
    types = _REMOTE
    holds_tables = False
    holds_files = True
    ignores_case = False

    def process_variables(self, stream: SlingStream) -> dict[str, str]:
        """sling reads and writes Parquet through DuckDB."""
        hints = f"{stream.name} {stream.config} {stream.defaults}".lower()
        return ONE_THREAD if "parquet" in hints else {}

    def has_fixed_columns(self, stream: SlingStream) -> bool:
        hints = f"{stream.name} {option(stream, 'source_options', 'format')}".lower()
        return not re.search(r"json|xml", hints)

    def check_window(self, stream: SlingStream) -> None:
        raise refusal(
            stream.name,
            "reads files, for which sling ignores a time window. Remove its update_key, and pick "
            "each partition's files with {partition_key}",
        )

    def check_read(self, stream: SlingStream, load: Load) -> str | None:
        """sling takes a name in a bucket for a prefix, which may match nothing."""
        is_named = not re.search(r"[*?]|/$", stream.name)
        if is_named and not load.has_count and not self.client.has_files(self.name, stream.name):
            return "the file does not exist"
        return None

    def table_of(self, stream: SlingStream) -> Table:
        return Table("", object_of(stream).split("://")[-1].strip("/").lower())

    def check_target(self, stream: SlingStream, *, is_partial: bool) -> None:
        if is_partial and mode_of(stream) not in REPLACING_MODES:
            raise refusal(
                stream.name,
                "writes each partition over the last, since sling cannot add rows to a file. "
                "Put {partition_key} in its object",
            )


class LocalFiles(Files):
    types = ("file", "local")
    streams_per_process = 4

    def matches_of(self, pattern: str) -> list[str] | None:
        found = re.fullmatch(r"file://([\w./-]+)/([\w.*?-]+)", pattern, re.ASCII)
        if not found or self._base or "**" in pattern:
            return None
        paths = list(Path(found[1]).glob(found[2]))
        if all(_PLAIN_NAME.fullmatch(p.name) and p.is_file() and not p.is_symlink() for p in paths):
            return [f"{found[1]}/{path.name}" for path in paths]
        return None

    def declared(self, streams: Sequence[SlingStream], *, is_whole: bool) -> list[Declared]:
        return [declared_by(self._files_of(s), s, self.client, is_whole=is_whole) for s in streams]

    def stamp_of(self, stream: SlingStream) -> object:
        return list(map(_version, self._files_of(stream)))

    def process_variables(self, stream: SlingStream) -> dict[str, str]:
        path = self._path(stream)
        names = (n for pattern in (path, path / "*") for n in glob.iglob(str(pattern)))
        has_parquet = any(name.endswith(".parquet") for name in names)
        return ONE_THREAD if has_parquet else super().process_variables(stream)

    def check_read(self, stream: SlingStream, load: Load) -> str | None:
        return None  # sling itself fails for a missing file

    def watch(self, stream: SlingStream) -> Check:
        """sling writes Parquet parts over the old ones, and leaves those beyond the last."""
        if mode_of(stream) == "incremental":  # with SLING_STATE, it keeps them on purpose
            return super().watch(stream)
        pieces = re.split(r"\{.*?\}", _folder_of(object_of(stream)))
        pattern = os.path.join(self._base, "*".join(map(glob.escape, pieces)), "*.parquet")
        before = {Path(path).resolve(): _version(Path(path)) for path in glob.glob(pattern)}
        began = time.time()

        def delete_old_parts(load: Load) -> str | None:
            files = sorted(Path(_folder_of(load.object or "")).resolve().glob("*.parquet"))
            old = [path for path in files if before.get(path) == _version(path)]
            if not load.object or not any(_PART.fullmatch(f.name) for f in files if f not in old):
                return None  # it wrote no such parts
            unseen = [f for f in files if f not in before and f.stat().st_mtime < began - 60]
            if strangers := unseen + [path for path in old if not _is_slings(path)]:
                return (
                    f"its folder also holds {strangers[0]}, which this load did not write. "
                    "Move that file, or give the stream a folder of its own"
                )
            for path in old:
                path.unlink()
            return None

        return delete_old_parts

    def _files_of(self, stream: SlingStream) -> list[Path]:
        """Empty where sling might read others."""
        if (path := self._path(stream)).is_file():
            return [path]
        pattern = f"{stream.name.rstrip('/')}/*" if path.is_dir() else stream.name
        paths = sorted(map(Path, self.matches_of(pattern) or ()))
        # A pattern that is kept whole reaches into folders.
        return [] if paths and any(map(Path.is_dir, paths[0].parent.iterdir())) else paths

    def _path(self, stream: SlingStream) -> Path:
        """Of a source."""
        return Path(self._base, stream.name.removeprefix("file://"))

    @property
    def _base(self) -> str:
        return str(self.properties.get("url") or "").removeprefix("file://")


def _folder_of(target: str) -> str:
    return re.sub(r"/\*[^/]*$", "", target.removeprefix("file://"))


def _version(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_slings(path: Path) -> bool:
    """sling has DuckDB write them, which signs the end of each."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 512))
        return bool(_PART.fullmatch(path.name)) and b"DuckDB" in file.read()
