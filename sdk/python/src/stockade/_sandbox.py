"""A live sandbox."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self, Unpack, overload

from . import _calls as calls
from ._calls import Args, RunOptions, StartOptions
from ._config import Config, StrPath
from ._connection import Listeners
from ._handle import Handle, Lease
from ._path import Path
from ._process import Popen
from ._types import Answer, CompletedProcess, Ended, Event, HostAnswer, HostQuestion, Match, Question, ToolKind

OnEvent = Callable[[Event], object] | None
OnPermission = Callable[[Question], Answer] | None
OnHost = Callable[[HostQuestion], HostAnswer] | None


def opening(method: str, config: Mapping[str, Any], listeners: Listeners, **more: Any) -> Handle:
    asks = {"ask": listeners.permission is not None, "ask_host": listeners.host is not None}
    return Handle(calls.plain(method, config=calls.settings(config), **asks, **more), listeners)


class Session:
    """The tools of a live sandbox. Any number of threads may use it. Nothing that it returns has a secret in it."""

    workspace: Path
    """The top of the workspace."""
    cwd: Path
    """Where commands start, and relative paths."""

    def __init__(self, lease: Lease, facts: Mapping[str, Any]) -> None:
        self._lease = lease
        self.workspace, self.cwd = Path(lease, facts["workspace"]), Path(lease, facts["folder"])

    def path(self, path: StrPath | Path = ".") -> Path:
        """A path as commands see it. `box / "name"` is the same."""
        return self.cwd / path

    __truediv__ = path

    @overload
    def run(self, args: Args, *, text: Literal[True], **options: Unpack[RunOptions]) -> CompletedProcess[str]: ...
    @overload
    def run(self, args: Args, *, text: Literal[False] = False, **options: Unpack[RunOptions]) -> CompletedProcess[bytes]: ...
    def run(self, args: Args, *, text: bool = False, **options: Unpack[RunOptions]) -> CompletedProcess[Any]:
        """As `subprocess.run`, except that output is captured, text is a script for `sh`, and nothing outlives the command."""
        return self._lease.do(calls.run(args, text, options))

    def popen(self, args: Args, **options: Unpack[StartOptions]) -> Popen:
        """Starts a command that runs on, such as a server."""
        pending = self._lease.spawn(calls.plain("process/spawn", **calls.start(args, options)))
        pending.wait()
        return Popen(self._lease, pending.id, args)

    def glob(self, pattern: str) -> list[Path]:
        """The workspace's files that match a pattern such as `*.py` or `src/**`, less those that git ignores."""
        return [self.workspace / name for name in self._lease.do(calls.plain("file/glob", pattern=pattern))]

    def search(self, expression: str, pattern: str = "*", *, most: int = 100) -> list[Match]:
        """The first lines that match a regular expression, in the files that `glob` gives."""
        return self._lease.do(calls.search(expression, pattern, most))

    def patch(self, files: Mapping[Any, str | bytes | None]) -> None:
        """Writes several files of the workspace, and removes each that is `None`: all of that, or none of it."""
        self._lease.do(calls.patch_files(files))

    def fetch(self, url: str) -> str:
        """The text at a URL. The host rules hold through every redirect."""
        return str(self._lease.do(calls.plain("session/fetch", url=url)))

    def redact(self, text: str) -> str:
        """Text without the sandbox's secrets."""
        return str(self._lease.do(calls.plain("session/redact", text=text)))

    def is_allowed(self, kind: ToolKind, title: str, *, command: str | None = None, paths: Sequence[StrPath | Path] = ()) -> bool:
        """Asks permission for a tool of your own."""
        return bool(self._lease.do(calls.plain("session/is-allowed", kind=kind, title=title, command=command, paths=paths)))


class Sandbox(Session):
    """A sandbox on `workspace`: by default the git work tree around the current folder, or else that folder.

    Commands change that folder itself, unless `staged=True` gives them a private copy. Without `on_event`, events go to the
    logger `stockade`. `on_permission` is asked about each call that no rule settles, and `on_host` about each host.
    """

    def __init__(
        self, *, on_event: OnEvent = None, on_permission: OnPermission = None, on_host: OnHost = None, **config: Unpack[Config]
    ) -> None:
        handle = opening("session/open", config, Listeners(on_event, on_permission, on_host))
        super().__init__(Lease(handle), handle.opening.wait().result)

    def close(self, *, discard: bool = False) -> Ended:
        """Ends every process, and sweeps the folder or keeps the private copy. It gives the same each time."""
        call = calls.close(discard)
        return call.parse(self._lease.handle.close(call).wait())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
