"""Paths as a sandbox's commands see them."""

import stat
from pathlib import PurePosixPath
from typing import Self

from . import _calls as calls
from ._config import StrPath
from ._handle import Lease
from ._types import InSandbox, Stat


class PurePath(InSandbox):
    """What needs no call. It is no `os.PathLike`, since `open` would follow a command's links on the host."""

    def __init__(self, lease: Lease, path: StrPath) -> None:
        self._lease, self._path = lease, PurePosixPath(path)

    def __truediv__(self, name: StrPath | InSandbox) -> Self:
        return self.joinpath(name)

    def joinpath(self, *names: StrPath | InSandbox) -> Self:
        parts = (str(name) if isinstance(name, InSandbox) else name for name in names)
        return type(self)(self._lease, self._path.joinpath(*parts))

    def __str__(self) -> str:
        return str(self._path)

    def __repr__(self) -> str:
        return f"stockade.Path({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PurePath) and (self._lease, self._path) == (other._lease, other._path)

    def __lt__(self, other: Self) -> bool:
        return self._path < other._path

    def __hash__(self) -> int:
        return hash(self._path)

    @property
    def parent(self) -> Self:
        return type(self)(self._lease, self._path.parent)

    @property
    def name(self) -> str:
        return self._path.name

    @property
    def stem(self) -> str:
        return self._path.stem

    @property
    def suffix(self) -> str:
        return self._path.suffix

    def relative_to(self, other: "StrPath | PurePath") -> PurePosixPath:
        return self._path.relative_to(str(other))


class Path(PurePath):
    """As `pathlib.Path`, in a sandbox. Hidden and protected paths hold, and what is read is redacted."""

    def read_bytes(self, *, most: int | None = None) -> bytes:
        """A file of more than `most` bytes, or 256 MiB, is an error with the `errno` EFBIG."""
        return self._lease.do(calls.raw("file/read", path=str(self), most=most))

    def read_text(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        """Line endings stay as they are."""
        return self.read_bytes().decode(encoding, errors)

    def write_bytes(self, data: bytes) -> int:
        """Missing folders are made."""
        self._lease.do(calls.nothing("file/write", calls.encoded(data), path=str(self)))
        return len(data)

    def write_text(self, data: str, encoding: str = "utf-8", errors: str = "strict") -> int:
        self.write_bytes(data.encode(encoding, errors))
        return len(data)

    def stat(self) -> Stat:
        return self._lease.do(calls.stat(str(self)))

    def exists(self) -> bool:
        """A hidden path is an error, not `False`."""
        return self._mode() is not None

    def is_file(self) -> bool:
        return stat.S_ISREG(self._mode() or 0)

    def is_dir(self) -> bool:
        return stat.S_ISDIR(self._mode() or 0)

    def iterdir(self) -> list[Self]:
        return [self / name for name in self._lease.do(calls.plain("file/list", path=str(self)))]

    def mkdir(self, *, parents: bool = False, exist_ok: bool = False) -> None:
        if parents:
            self._lease.do(calls.nothing("file/mkdir", path=str(self.parent), parents=True))
        try:
            self._lease.do(calls.nothing("file/mkdir", path=str(self)))
        except FileExistsError:
            if not exist_ok or not self.is_dir():
                raise

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            self._lease.do(calls.nothing("file/unlink", path=str(self)))
        except FileNotFoundError:
            if not missing_ok:
                raise

    def rmdir(self) -> None:
        self._lease.do(calls.nothing("file/rmdir", path=str(self)))

    def rename(self, target: StrPath | Self) -> Self:
        self._lease.do(calls.nothing("file/rename", path=str(self), to=str(target)))
        return type(self)(self._lease, str(target))

    def _mode(self) -> int | None:
        try:
            return self.stat().st_mode
        except (FileNotFoundError, NotADirectoryError):
            return None
