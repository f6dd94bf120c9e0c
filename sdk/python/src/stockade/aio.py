"""The same classes and functions for asyncio. Each is documented on its namesake in `stockade`.

    async with stockade.aio.Sandbox() as box:
        print((await box.run("ls", text=True)).stdout)

Cancelling a task ends the command that it waits for. Cancelling one that waits for a turn ends the work's turn as inconclusive.
"""

import asyncio
import inspect
import stat
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, Literal, Self, TypeVar, Unpack, overload

from . import _calls as calls
from ._calls import ApplyOptions, Args, RunOptions, StartOptions
from ._config import Config, StrPath, TaskConfig
from ._connection import Listeners
from ._errors import Closed
from ._handle import Handle, Lease, alone
from ._path import PurePath
from ._process import CHUNK, Running
from ._sandbox import OnEvent, opening
from ._types import (
    Answer,
    Applied,
    Branched,
    CompletedProcess,
    Diff,
    Ended,
    Event,
    HostAnswer,
    HostQuestion,
    Match,
    Merged,
    Outcome,
    Question,
    StagedWork,
    Stat,
    ToolKind,
    Verification,
)

T = TypeVar("T")
Closable = TypeVar("Closable", "Process", "Work")
OnPermission = Callable[[Question], Answer | Awaitable[Answer]] | None
OnHost = Callable[[HostQuestion], HostAnswer | Awaitable[HostAnswer]] | None


def _on_this_loop(on_event: OnEvent, on_permission: OnPermission, on_host: OnHost) -> Listeners:
    loop = asyncio.get_running_loop()

    def hear(event: Event) -> None:
        if on_event and not loop.is_closed():
            loop.call_soon_threadsafe(on_event, event)

    def asking(handler: Callable[[T], object] | None) -> Callable[[T], object] | None:
        async def answer(question: T) -> object:
            given = handler and handler(question)
            return await given if inspect.isawaitable(given) else given

        def ask(question: T) -> object:
            return asyncio.run_coroutine_threadsafe(answer(question), loop).result()

        return ask if handler else None

    return Listeners(hear if on_event else None, asking(on_permission), asking(on_host))


class Opening(Generic[Closable]):
    """Await it, or use it in `async with` to have it closed."""

    def __init__(self, start: Callable[[], Awaitable[Closable]]) -> None:
        self._start: Callable[[], Awaitable[Closable]] = start

    def __await__(self) -> Generator[Any, None, Closable]:
        return self._start().__await__()

    async def __aenter__(self) -> Closable:
        self._opened: Closable = await self._start()
        return self._opened

    async def __aexit__(self, *_: object) -> None:
        await self._opened.close()


class Path(PurePath):
    """As `stockade.Path`."""

    async def read_bytes(self, *, most: int | None = None) -> bytes:
        return await self._lease.ado(calls.raw("file/read", path=str(self), most=most))

    async def read_text(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return (await self.read_bytes()).decode(encoding, errors)

    async def write_bytes(self, data: bytes) -> int:
        await self._lease.ado(calls.nothing("file/write", calls.encoded(data), path=str(self)))
        return len(data)

    async def write_text(self, data: str, encoding: str = "utf-8", errors: str = "strict") -> int:
        await self.write_bytes(data.encode(encoding, errors))
        return len(data)

    async def stat(self) -> Stat:
        return await self._lease.ado(calls.stat(str(self)))

    async def exists(self) -> bool:
        return await self._mode() is not None

    async def is_file(self) -> bool:
        return stat.S_ISREG(await self._mode() or 0)

    async def is_dir(self) -> bool:
        return stat.S_ISDIR(await self._mode() or 0)

    async def iterdir(self) -> list[Self]:
        return [self / name for name in await self._lease.ado(calls.plain("file/list", path=str(self)))]

    async def mkdir(self, *, parents: bool = False, exist_ok: bool = False) -> None:
        if parents:
            await self._lease.ado(calls.nothing("file/mkdir", path=str(self.parent), parents=True))
        try:
            await self._lease.ado(calls.nothing("file/mkdir", path=str(self)))
        except FileExistsError:
            if not exist_ok or not await self.is_dir():
                raise

    async def unlink(self, missing_ok: bool = False) -> None:
        try:
            await self._lease.ado(calls.nothing("file/unlink", path=str(self)))
        except FileNotFoundError:
            if not missing_ok:
                raise

    async def rmdir(self) -> None:
        await self._lease.ado(calls.nothing("file/rmdir", path=str(self)))

    async def rename(self, target: StrPath | Self) -> Self:
        await self._lease.ado(calls.nothing("file/rename", path=str(self), to=str(target)))
        return type(self)(self._lease, str(target))

    async def _mode(self) -> int | None:
        try:
            return (await self.stat()).st_mode
        except (FileNotFoundError, NotADirectoryError):
            return None


class Output:
    """One of a process's outputs. `async for` gives its lines. A read that is cancelled loses nothing."""

    def __init__(self, lease: Lease, more: calls.Call[bytes]) -> None:
        self._lease, self._more = lease, more
        self._held = bytearray()
        self._asked: asyncio.Future[bytes] | None = None

    async def read(self, size: int = -1) -> bytes:
        """Everything up to the end, or else up to `size` bytes as soon as there are any."""
        while (size < 0 or not self._held) and await self._fill():
            pass
        return self._take(len(self._held) if size < 0 else size)

    async def readline(self) -> bytes:
        searched = 0
        while (end := self._held.find(b"\n", searched)) < 0:
            searched = len(self._held)
            if not await self._fill():
                return self._take(searched)
        return self._take(end + 1)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if line := await self.readline():
            return line
        raise StopAsyncIteration

    async def _fill(self) -> bool:
        self._asked = self._asked or asyncio.ensure_future(self._lease.ado(self._more))
        more, self._asked = await asyncio.shield(self._asked), None
        self._held += more
        return bool(more)

    def _take(self, size: int) -> bytes:
        taken = bytes(self._held[:size])
        del self._held[:size]
        return taken


class Process(Running):
    """A running command, with a pipe for each stream."""

    def __init__(self, lease: Lease, id: int, args: Args) -> None:
        super().__init__(lease, id, args)
        self.stdout = Output(lease, calls.raw("process/read", process=id, stream="stdout"))
        self.stderr = Output(lease, calls.raw("process/read", process=id, stream="stderr"))

    async def write(self, data: str | bytes) -> None:
        """Returns once its stdin has taken all of it."""
        whole = calls.encoded(data)
        for start in range(0, len(whole), CHUNK):
            await self._lease.ado(self._call("write", whole[start : start + CHUNK]))

    async def close_stdin(self) -> None:
        await self._lease.ado(self._call("end-input"))

    async def wait(self) -> int:
        with suppress(Closed):
            await asyncio.wrap_future(self._ending)
        return calls.returncode(self._exit())

    async def communicate(self, input: str | bytes = b"") -> tuple[bytes, bytes]:
        async def feed() -> None:
            with suppress(BrokenPipeError):
                await self.write(input)
            await self.close_stdin()

        _, stdout, stderr, _ = await asyncio.gather(feed(), self.stdout.read(), self.stderr.read(), self.wait())
        await self.close()
        return stdout, stderr

    async def close(self) -> None:
        """Ends it if it still runs, and frees it."""
        with suppress(Closed):
            await self._lease.ado(self._call("close"))
        await self.wait()


class Session:
    """As `stockade.Session`."""

    workspace: Path
    cwd: Path

    def __init__(self, lease: Lease, facts: Mapping[str, Any]) -> None:
        self._lease = lease
        self.workspace, self.cwd = Path(lease, facts["workspace"]), Path(lease, facts["folder"])

    def path(self, path: StrPath | Path = ".") -> Path:
        return self.cwd / path

    __truediv__ = path

    @overload
    async def run(self, args: Args, *, text: Literal[True], **options: Unpack[RunOptions]) -> CompletedProcess[str]: ...
    @overload
    async def run(
        self, args: Args, *, text: Literal[False] = False, **options: Unpack[RunOptions]
    ) -> CompletedProcess[bytes]: ...
    async def run(self, args: Args, *, text: bool = False, **options: Unpack[RunOptions]) -> CompletedProcess[Any]:
        return await self._lease.ado(calls.run(args, text, options))

    def popen(self, args: Args, **options: Unpack[StartOptions]) -> Opening[Process]:
        async def start() -> Process:
            pending = self._lease.spawn(calls.plain("process/spawn", **calls.start(args, options)))
            await pending.awaited()
            return Process(self._lease, pending.id, args)

        return Opening(start)

    async def glob(self, pattern: str) -> list[Path]:
        return [self.workspace / name for name in await self._lease.ado(calls.plain("file/glob", pattern=pattern))]

    async def search(self, expression: str, pattern: str = "*", *, most: int = 100) -> list[Match]:
        return await self._lease.ado(calls.search(expression, pattern, most))

    async def patch(self, files: Mapping[Any, str | bytes | None]) -> None:
        await self._lease.ado(calls.patch_files(files))

    async def fetch(self, url: str) -> str:
        return str(await self._lease.ado(calls.plain("session/fetch", url=url)))

    async def redact(self, text: str) -> str:
        return str(await self._lease.ado(calls.plain("session/redact", text=text)))

    async def is_allowed(
        self, kind: ToolKind, title: str, *, command: str | None = None, paths: Sequence[StrPath | Path] = ()
    ) -> bool:
        question = calls.plain("session/is-allowed", kind=kind, title=title, command=command, paths=paths)
        return bool(await self._lease.ado(question))


class Sandbox(Session):
    """As `stockade.Sandbox`. It starts when it is awaited, or in `async with`. The callbacks run on that event loop."""

    def __init__(
        self, *, on_event: OnEvent = None, on_permission: OnPermission = None, on_host: OnHost = None, **config: Unpack[Config]
    ) -> None:
        self._open: Callable[[], Handle] = lambda: opening(
            "session/open", config, _on_this_loop(on_event, on_permission, on_host)
        )

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def close(self, *, discard: bool = False) -> Ended:
        call = calls.close(discard)
        return call.parse(await self._lease.handle.close(call).awaited())

    async def __aenter__(self) -> Self:
        if not hasattr(self, "_lease"):
            handle = self._open()
            super().__init__(Lease(handle), (await handle.opening.awaited()).result)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Work:
    """As `stockade.Work`."""

    def __init__(self, handle: Handle, id: str) -> None:
        self._handle, self.id = handle, id

    async def turn(self, loop: Callable[[Session, str], Awaitable[object]] | None = None, *, tell: str | None = None) -> Outcome:
        if loop is None:
            return self._outcome(await self._do(calls.plain("work/turn", tell=tell)))
        next, failure = await self._do(calls.plain("turn/begin", tell=tell)), None
        while "outcome" not in next:
            lease = Lease(self._handle)
            try:
                report = failure or await loop(Session(lease, next), next["prompt"])
            except BaseException as error:
                report = failure = error
                self._handle.cancel_for(error)
            lease.is_over = True
            next = await self._do(calls.end_turn(report))
        outcome = self._outcome(next)
        if failure:
            raise failure
        return outcome

    async def check(self) -> Outcome:
        return calls.outcome(await self._do(calls.plain("work/check")))

    async def diff(self) -> Diff:
        return await self._do(calls.record(Diff, "work/diff"))

    async def apply(self) -> Applied:
        return await self._do(calls.record(Applied, "work/apply"))

    def cancel(self) -> None:
        self._handle.cancel()

    async def discard(self) -> None:
        await self._handle.close(calls.nothing("work/discard")).awaited()

    async def close(self) -> None:
        await self._handle.close(calls.nothing("close")).awaited()

    def _outcome(self, sent: Any) -> Outcome:
        self.id = sent["id"]
        return calls.outcome(sent)

    async def _do(self, call: calls.Call[T]) -> T:
        return call.parse(await self._handle.send_whole(call).awaited())


def stage(
    prompt: str,
    *,
    with_an_agent: bool = False,
    on_event: OnEvent = None,
    on_permission: OnPermission = None,
    on_host: OnHost = None,
    **config: Unpack[TaskConfig],
) -> Opening[Work]:
    """As `stockade.stage`."""
    task = {"prompt": prompt, "with_an_agent": with_an_agent}
    return Opening(lambda: _work(opening("work/stage", config, _on_this_loop(on_event, on_permission, on_host), **task)))


def resume(
    id: str | None = None,
    *,
    on_event: OnEvent = None,
    on_permission: OnPermission = None,
    on_host: OnHost = None,
    **config: Unpack[TaskConfig],
) -> Opening[Work]:
    """As `stockade.resume`."""
    return Opening(lambda: _work(opening("work/resume", config, _on_this_loop(on_event, on_permission, on_host), id=id)))


async def list_staged(*, workspace: StrPath | None = None, everywhere: bool = False) -> list[StagedWork]:
    """As `stockade.list_staged`."""
    return await _do(calls.list_staged(workspace, everywhere))


async def diff(id: str | None = None, *, workspace: StrPath | None = None) -> Diff:
    """As `stockade.diff`."""
    return await _do(calls.diff(id, workspace))


async def patch(id: str | None = None, *, workspace: StrPath | None = None) -> bytes:
    """As `stockade.patch`."""
    return await _do(calls.raw("staged/patch", id=id, workspace=workspace))


async def apply(
    id: str | None = None, *, path: StrPath | Sequence[StrPath] | None = None, **options: Unpack[ApplyOptions]
) -> Applied:
    """As `stockade.apply`."""
    return await _do(calls.apply(id, path, options))


async def merge(id: str | None = None, **options: Unpack[ApplyOptions]) -> Merged:
    """As `stockade.merge`."""
    return await _do(calls.merge(id, options))


async def branch(id: str | None = None, *, name: str, **options: Unpack[ApplyOptions]) -> Branched:
    """As `stockade.branch`."""
    return await _do(calls.record(Branched, "staged/branch", id=id, name=name, **options))


async def discard(id: str | None = None, *, workspace: StrPath | None = None) -> None:
    """As `stockade.discard`."""
    await _do(calls.nothing("staged/discard", id=id, workspace=workspace))


async def verify(*receipts: StrPath, **options: Any) -> Verification:
    """As `stockade.verify`."""
    return await _do(calls.verify(receipts, options))


async def _work(handle: Handle) -> Work:
    return Work(handle, (await handle.opening.awaited()).result["id"])


async def _do(call: calls.Call[T]) -> T:
    return call.parse(await alone(call).awaited())
