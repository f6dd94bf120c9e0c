"""A task on a private copy, and the work that was kept."""

from collections.abc import Callable, Sequence
from inspect import isasyncgen, isawaitable, iscoroutinefunction, isgenerator
from typing import Any, Self, TypeVar, Unpack

from . import _calls as calls
from ._calls import ApplyOptions
from ._config import StrPath, TaskConfig
from ._connection import Listeners
from ._errors import UsageError
from ._handle import Handle, Lease, alone
from ._sandbox import OnEvent, OnHost, OnPermission, Session, opening
from ._types import Applied, Branched, Diff, Merged, Outcome, StagedWork, Verification

T = TypeVar("T")
ModelLoop = Callable[[Session, str], object]
ASYNC_LOOP = "that loop is async, so it would never run; use `stockade.aio`"


class Work:
    """A staged task, from `stage` or `resume`. Once it has had a turn, closing it keeps the work."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self.id: str = handle.opening.wait().result["id"]

    def turn(self, loop: ModelLoop | None = None, *, tell: str | None = None) -> Outcome:
        """Gives the task's agent a turn, or else `loop`. Then it ends every process, runs the checks, and signs.

        `loop` gets a sandbox on the copy and the prompt, and may return a report. With `attempts` it is called again, and told
        why. If it raises, the turn is signed as inconclusive, and the exception goes on. `tell` adds to the task.
        """
        if loop is None:
            return self._outcome(self._do(calls.plain("work/turn", tell=tell)))
        if iscoroutinefunction(loop):
            raise UsageError(ASYNC_LOOP)
        next, failure = self._do(calls.plain("turn/begin", tell=tell)), None
        while "outcome" not in next:
            lease = Lease(self._handle)
            try:
                report = failure or loop(Session(lease, next), next["prompt"])
                if isawaitable(report) or isasyncgen(report):
                    raise UsageError(ASYNC_LOOP)
                if isgenerator(report):
                    raise UsageError("that loop is a generator, so it would never run; give a function that runs it to its end")
            except BaseException as error:
                report = failure = error
                self._handle.cancel_for(error)
            lease.is_over = True
            next = self._do(calls.end_turn(report))
        outcome = self._outcome(next)
        if failure:
            raise failure
        return outcome

    def check(self) -> Outcome:
        """Runs only the checks again, and signs."""
        return calls.outcome(self._do(calls.plain("work/check")))

    def diff(self) -> Diff:
        return self._do(calls.record(Diff, "work/diff"))

    def apply(self) -> Applied:
        """Writes the tree that last passed to the checkout, all or nothing. If the last outcome was no pass, it is refused."""
        return self._do(calls.record(Applied, "work/apply"))

    def cancel(self) -> None:
        """Ends what runs, from any thread. The turn is inconclusive, and only `resume` can give the work another."""
        self._handle.cancel()

    def discard(self) -> None:
        """Throws the work away. Its receipts stay."""
        self._handle.close(calls.nothing("work/discard")).wait()

    def close(self) -> None:
        self._handle.close(calls.nothing("close")).wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _outcome(self, sent: Any) -> Outcome:
        """With `best_of`, this work is now the best run."""
        self.id = sent["id"]
        return calls.outcome(sent)

    def _do(self, call: calls.Call[T]) -> T:
        return call.parse(self._handle.send_whole(call).wait())


def stage(
    prompt: str,
    *,
    with_an_agent: bool = False,
    on_event: OnEvent = None,
    on_permission: OnPermission = None,
    on_host: OnHost = None,
    **config: Unpack[TaskConfig],
) -> Work:
    """Copies the workspace for a task. It needs at least one `check`.

    Name an `agent`, or take the one that a settings file names `with_an_agent`, or give `turn` a model loop.
    """
    return Work(
        opening("work/stage", config, Listeners(on_event, on_permission, on_host), prompt=prompt, with_an_agent=with_an_agent)
    )


def resume(
    id: str | None = None,
    *,
    on_event: OnEvent = None,
    on_permission: OnPermission = None,
    on_host: OnHost = None,
    **config: Unpack[TaskConfig],
) -> Work:
    """Takes up kept work, by default the workspace's latest. It keeps its own settings, and these are added."""
    return Work(opening("work/resume", config, Listeners(on_event, on_permission, on_host), id=id))


def list_staged(*, workspace: StrPath | None = None, everywhere: bool = False) -> list[StagedWork]:
    """The kept work of a workspace, newest first."""
    return _do(calls.list_staged(workspace, everywhere))


def diff(id: str | None = None, *, workspace: StrPath | None = None) -> Diff:
    """The changes of kept work."""
    return _do(calls.diff(id, workspace))


def patch(id: str | None = None, *, workspace: StrPath | None = None) -> bytes:
    """Those changes exactly, for `git apply`. The bytes are an agent's, and not safe for a terminal."""
    return _do(calls.raw("staged/patch", id=id, workspace=workspace))


def apply(id: str | None = None, *, path: StrPath | Sequence[StrPath] | None = None, **options: Unpack[ApplyOptions]) -> Applied:
    """Writes kept work to its checkout, all or nothing. With `path`, only the changes there, which no check saw alone."""
    return _do(calls.apply(id, path, options))


def merge(id: str | None = None, **options: Unpack[ApplyOptions]) -> Merged:
    """Merges kept work with your edits since staging, and writes the result only if its checks pass."""
    return _do(calls.merge(id, options))


def branch(id: str | None = None, *, name: str, **options: Unpack[ApplyOptions]) -> Branched:
    """Makes kept work a new branch, with the agent's commits, and leaves the checkout alone."""
    return _do(calls.record(Branched, "staged/branch", id=id, name=name, **options))


def discard(id: str | None = None, *, workspace: StrPath | None = None) -> None:
    """Throws kept work away. Its receipts stay."""
    _do(calls.nothing("staged/discard", id=id, workspace=workspace))


def verify(*receipts: StrPath, **options: Any) -> Verification:
    """Verifies receipts. The options are those of `stockade verify`, such as `key`, `tree` and `require_check`."""
    return _do(calls.verify(receipts, options))


def _do(call: calls.Call[T]) -> T:
    return call.parse(alone(call).wait())
