"""Writing a file whole or not at all."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuvis.errors import GpuvisError

DESCRIPTOR_PATHS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a pipe, a device or an open descriptor, which cannot be replaced."""
    path = Path(path)
    special = path.exists() and not path.is_file() and not path.is_dir()
    return special or path.as_posix().startswith(DESCRIPTOR_PATHS)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a scratch path with the same ending, which replaces `path` if the block succeeds.

    A link is followed and permissions are kept. A stream such as /dev/stdout gets the finished
    bytes. A failure to write is raised as a `GpuvisError` that names `path`.
    """
    check_writable(path)
    stream = is_stream(path)
    target = Path(path) if stream else Path(path).resolve()
    folder = Path(tempfile.gettempdir()) if stream else target.parent
    scratch = folder / f".gpuvis-{secrets.token_hex(8)}{Path(path).suffix}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield scratch
        with scratch.open("rb+") as written:
            if stream:
                with target.open("ab") as sink:
                    shutil.copyfileobj(written, sink)
                return
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        raise GpuvisError(f"{path}: cannot be written: {error.strerror or error}") from error
    finally:
        if scratch.exists():
            scratch.unlink()


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuses an output file that cannot be written. Call it before long work."""
    if is_stream(path):
        return
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise GpuvisError(f"{path}: is a folder; name a file to write")
    folder = next(parent for parent in target.parents if parent.exists())
    if not folder.is_dir():
        raise GpuvisError(f"{path}: cannot be written, since {folder} is not a folder")
    for place in (folder, target):
        if place.exists() and not os.access(place, os.W_OK):
            raise GpuvisError(f"{path}: cannot be written, since {place} is read-only")


def check_not_input(
    outputs: Iterable[str | os.PathLike[str]], inputs: Iterable[str | os.PathLike[str] | int | None]
) -> None:
    """Refuses outputs that would replace one of the input files or descriptors, by any name."""
    existing = {_identity(path): path for path in outputs if not is_stream(path)}
    existing.pop(None, None)
    for given in inputs if existing else ():
        if given is not None and (output := existing.get(_identity(given))):
            raise GpuvisError(f"{output}: is an input of this command; name another output")


def _identity(file: str | os.PathLike[str] | int) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = os.stat(file)  # noqa: PTH116
        return status.st_dev, status.st_ino
    return None
