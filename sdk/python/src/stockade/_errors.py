"""The exceptions. Where `subprocess` or `pathlib` would raise a built-in one, ours is that too."""

import builtins
import errno
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Fix(NamedTuple):
    """A setting that an error says to change, by its keyword, and the value if it names one."""

    setting: str
    value: str | None


class StockadeError(Exception):
    """Anything that Stockade refused, or that failed. The message names the cause and the fix."""

    code: int = 125
    """The status that the command line would exit with."""
    fixes: Sequence[Fix] = ()


class UsageError(StockadeError, ValueError):
    """A setting, a task or a call is wrong, whatever the machine."""

    code = 2


class Refused(StockadeError):
    """A rule refused, or the system failed."""


class Closed(Refused):
    """The sandbox, the work or the process has been closed."""


class Cancelled(StockadeError):
    """The call was cancelled before it had a result."""


class ProtocolError(StockadeError):
    """The `stockade` program could not be started, has ended, or did not understand."""


class TimedOut(StockadeError, TimeoutError):
    """The sandbox's own `timeout` is up."""

    code = 124


class TimeoutExpired(subprocess.TimeoutExpired, TimedOut):
    """A command ran out of time. It has the output so far."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A process pool sends it to the parent."""
        return type(self), (self.cmd, self.timeout, self.output, self.stderr)


class FileError(Refused, OSError):
    """A call on a file or a pipe failed. It is also the built-in exception for its `errno`, such as `FileNotFoundError`."""


class DiskFull(FileError):
    """A disk or a quota is full."""


class CommandNotFound(FileError, FileNotFoundError):
    """The program is not in the sandbox."""

    code = 127


class NotExecutable(FileError, PermissionError):
    """The program is there, but cannot be executed."""

    code = 126


class FileNotFound(FileError, builtins.FileNotFoundError): ...


class PermissionDenied(FileError, builtins.PermissionError): ...


class FileExists(FileError, builtins.FileExistsError): ...


class IsADirectory(FileError, builtins.IsADirectoryError): ...


class NotADirectory(FileError, builtins.NotADirectoryError): ...


class BrokenPipe(FileError, builtins.BrokenPipeError): ...


_BY_KIND: dict[str, type[StockadeError]] = {
    "usage": UsageError,
    "closed": Closed,
    "cancelled": Cancelled,
    "protocol": ProtocolError,
    "timed-out": TimedOut,
    "disk-full": DiskFull,
    "not-found": CommandNotFound,
    "not-executable": NotExecutable,
}
_BY_ERRNO: dict[str, type[StockadeError]] = {
    "ENOENT": FileNotFound,
    "EACCES": PermissionDenied,
    "EEXIST": FileExists,
    "EISDIR": IsADirectory,
    "ENOTDIR": NotADirectory,
    "EPIPE": BrokenPipe,
}
_IMPLIED_ERRNO = {"disk-full": "ENOSPC", "not-found": "ENOENT", "not-executable": "EACCES"}


def from_wire(sent: Mapping[str, Any]) -> StockadeError:
    data = sent["data"]
    name = data["errno"] or _IMPLIED_ERRNO.get(data["kind"])
    kind = _BY_KIND.get(data["kind"]) or (_BY_ERRNO.get(name, FileError) if name else Refused)
    error = kind(sent["message"])
    error.fixes = [Fix(fix["setting"].replace("-", "_"), fix["value"]) for fix in data["fixes"]]
    if isinstance(error, OSError) and name:
        error.errno = getattr(errno, name)
    return error
