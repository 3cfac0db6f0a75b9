"""Reading files, gzipped or not, and writing them atomically."""

import codecs
import gzip
import hashlib
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from vnnkit import spec
from vnnkit.diagnostics import Source, error, past_limit

PathLike = str | os.PathLike[str]

_GZIP_MAGIC = b"\x1f\x8b"
_BLOCK = 1 << 26


def locate(path: PathLike) -> Path:
    """The file itself or, as benchmarks are published, its gzipped twin."""
    path = Path(path)
    twin = Path(f"{path}.gz")
    return twin if not os.path.lexists(path) and os.path.lexists(twin) else path


def plain_name(path: PathLike) -> Path:
    """The file's name without its folder or `.gz`."""
    return Path(Path(path).name.removesuffix(".gz"))


def read_bytes(path: PathLike) -> bytes:
    path = locate(path)
    try:
        with path.open("rb") as stream:
            packed = stream.peek(2)[:2] == _GZIP_MAGIC
            return _read_limited(gzip.GzipFile(fileobj=stream) if packed else stream, path)
    except (EOFError, zlib.error, gzip.BadGzipFile) as fault:
        raise error("damaged-archive", f"the gzip data is damaged: {fault}", path) from None
    except OSError as fault:
        raise error("unreadable", f"cannot read this file: {fault.strerror}", path) from None


def _read_limited(stream: BinaryIO | gzip.GzipFile, path: Path) -> bytes:
    blocks = []
    while block := stream.read(_BLOCK):
        blocks.append(block)
        if sum(map(len, blocks)) > spec.limit("file-bytes"):
            raise past_limit("file-bytes", path)
    return b"".join(blocks)


def open_archive(stream: BinaryIO, path: PathLike) -> zipfile.ZipFile:
    """A zip file, unless its compressed members would unpack past the limit."""
    archive = zipfile.ZipFile(stream)
    if sum(member.file_size for member in archive.infolist() if member.compress_type) > spec.limit("file-bytes"):
        raise past_limit("file-bytes", path)
    return archive


def read_source(path: PathLike) -> Source:
    text = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    if b"\0" in text[:4096]:
        raise error("not-text", "this is not UTF-8 text: it is a binary file, or was saved as UTF-16", path)
    return Source(str(path), text)


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode())


@contextmanager
def new_folder(path: PathLike) -> Iterator[Path]:
    """A scratch folder that becomes `path` if all goes well. Nothing that is there is replaced."""
    path = Path(path).absolute()
    partial = path.parent / f".vnnkit-{os.urandom(8).hex()}"
    try:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise error("unwritable", "this exists already; choose a new or empty folder", path)
        partial.mkdir(parents=True)
        yield partial
        # An empty folder is filled, not replaced: it may be somebody's working directory.
        for source, target in (
            [(each, path / each.name) for each in partial.iterdir()] if path.exists() else [(partial, path)]
        ):
            source.replace(target)
    except OSError as fault:
        raise error("unwritable", f"cannot write this folder: {fault.strerror}", path) from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def new_file(path: PathLike) -> Iterator[Path]:
    """A scratch path whose file replaces `path` in one step if all goes well, gzipped if that name ends in `.gz`."""
    path = Path(path)
    is_stream = path.is_char_device() or path.is_fifo()
    partial = Path(tempfile.gettempdir() if is_stream else path.parent, f".vnnkit-{os.urandom(8).hex()}")
    try:
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            if path.suffix == ".gz":
                partial.write_bytes(gzip.compress(partial.read_bytes(), compresslevel=6, mtime=0))
            if is_stream:
                path.write_bytes(partial.read_bytes())
            else:
                partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as fault:
        raise error("unwritable", f"cannot write this file: {fault.strerror}", path) from None


def write_bytes(path: PathLike, data: bytes) -> None:
    with new_file(path) as partial:
        partial.write_bytes(data)


def cache_folder(sources: bytes) -> Path | None:
    """Where to keep what is made from these sources, if there is anywhere to write."""
    try:
        base = os.environ.get("VNNKIT_CACHE") or Path(
            os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "vnnkit"
        )
        folder = Path(base, hashlib.sha256(sources).hexdigest()[:16])
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        return None
    return folder
