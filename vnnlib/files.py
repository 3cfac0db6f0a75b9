"""Reading files, gzipped or not, and writing them atomically.

No job writes over one of its inputs or its other outputs: each calls `check_targets` before its work.
"""

import codecs
import gzip
import hashlib
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from vnnkit import spec
from vnnkit.diagnostics import SourceText, error, past_limit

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


def read_source(path: PathLike) -> SourceText:
    text = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    if b"\0" in text[:4096]:
        raise error("not-text", "this is not UTF-8 text: it is a binary file, or was saved as UTF-16", path)
    return SourceText(str(path), text)


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode())


def check_targets(*targets: PathLike | None, inputs: Iterable[object] = ()) -> None:
    """Raise unless each target can be written, and is neither an input nor another target.

    Targets that are None, and inputs that are not paths, are passed over. For a model's inputs, see `model_files`.
    """
    claimed: dict[object, PathLike] = {}
    for target in targets:
        if target is None or _is_stream(Path(target)):
            continue
        _check_writable(target)
        if (identity := _identity(target)) in claimed:
            raise error("same-file", f"this is also the output {claimed[identity]}; choose another name", target)
        claimed[identity] = target
    if not any(locate(target).exists() or _followed(target).exists() for target in claimed.values()):
        return  # Nothing is replaced, and listing the inputs may mean reading a large model.
    for source in inputs:
        if not isinstance(source, str | os.PathLike):
            continue
        # A new file under the plain name would hide the gzipped twin that was read.
        for identity in (_identity(source), _identity(locate(source))):
            if identity in claimed:
                message = f"writing this would replace the input {locate(source)}; choose another name"
                raise error("same-file", message, claimed[identity])


def check_new_folder(path: PathLike) -> None:
    """Raise unless `new_folder` could make this."""
    path = Path(path)
    try:
        is_taken = path.exists() and (not path.is_dir() or any(path.iterdir()))
    except OSError as fault:
        raise error("unwritable", f"cannot write this folder: {fault.strerror}", path) from None
    if is_taken:
        raise error("unwritable", "this exists already; choose a new or empty folder", path)
    _check_room(path, "folder")


def _identity(path: PathLike) -> object:
    """The same for all names of one file, whether it exists yet or not."""
    real = _followed(path)
    try:
        status = real.stat()
    except OSError:
        return real
    return status.st_dev, status.st_ino


def _followed(path: PathLike) -> Path:
    return Path(os.path.realpath(path))


def _is_stream(path: Path) -> bool:
    with suppress(OSError):
        return path.is_char_device() or path.is_fifo()
    return False


def _check_writable(path: PathLike) -> None:
    _check_room(path, "file")
    if Path(path).is_dir() or os.fspath(path).endswith(os.sep):
        raise error("unwritable", "this names a folder, and a file's name is needed", path)


def _check_room(path: PathLike, kind: str) -> None:
    """The name must be possible, and the nearest folder above it that exists must take a new file."""
    real = _followed(path)
    try:
        with suppress(FileNotFoundError):
            real.stat()
        tempfile.TemporaryFile(dir=next(each for each in (real, *real.parents) if each.is_dir())).close()
    except OSError as fault:
        raise error("unwritable", f"cannot write this {kind}: {fault.strerror}", path) from None


@contextmanager
def new_folder(path: PathLike) -> Iterator[Path]:
    """A scratch folder that becomes `path` if all goes well. Nothing that is there is replaced."""
    check_new_folder(path)
    real = _followed(path)
    # An empty folder is filled, not replaced: it may be somebody's working directory.
    is_filled = real.exists()
    partial = (real if is_filled else real.parent) / _scratch_name()
    try:
        partial.mkdir(parents=True)
        yield partial
        if is_filled:
            for each in partial.iterdir():
                each.replace(real / each.name)
        else:
            partial.replace(real)
    except OSError as fault:
        raise error("unwritable", f"cannot write this folder: {fault.strerror}", path) from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def new_file(path: PathLike) -> Iterator[Path]:
    """A scratch path whose file replaces `path` in one step if all goes well, gzipped if that name ends in `.gz`.

    A link is followed, and a file that is replaced keeps its mode.
    """
    path, real = Path(path), _followed(path)
    is_stream = _is_stream(path)
    partial = Path(tempfile.gettempdir() if is_stream else real.parent, _scratch_name())
    try:
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            if path.exists():
                partial.touch(mode=0o600)  # The old file may be private.
            yield partial
            if path.suffix == ".gz":
                partial.write_bytes(gzip.compress(partial.read_bytes(), compresslevel=6, mtime=0))
            if is_stream:
                path.write_bytes(partial.read_bytes())
                return
            with suppress(FileNotFoundError):
                shutil.copymode(real, partial)
            partial.replace(real)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as fault:
        raise error("unwritable", f"cannot write this file: {fault.strerror}", path) from None


def _scratch_name() -> str:
    return f".vnnkit-{os.urandom(8).hex()}"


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
