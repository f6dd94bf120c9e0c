"""Each call of the protocol as a value, so that the blocking classes and the asyncio ones share it."""

import os
import pathlib
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypedDict, TypeVar

from ._config import StrPath
from ._connection import Reply
from ._errors import Fix, TimedOut, TimeoutExpired, UsageError
from ._types import (
    Applied,
    CompletedProcess,
    Diff,
    Ended,
    InSandbox,
    Match,
    Merged,
    Outcome,
    Reason,
    StagedWork,
    Stat,
    Verification,
    built,
)

T = TypeVar("T")
Result = TypeVar("Result", covariant=True)
Args = StrPath | InSandbox | Sequence[StrPath | InSandbox]

PIPE = subprocess.PIPE
STDOUT = subprocess.STDOUT
DEVNULL = subprocess.DEVNULL


class StartOptions(TypedDict, total=False):
    """How a command is started."""

    cwd: StrPath | InSandbox | None
    env: Mapping[str, str] | None
    """Variables to set beside the sandbox's own. Unlike in `subprocess`, they do not replace those."""
    shell: bool
    """Whether text is a script for `sh`, as it is by default, or the name of a program."""
    stdin: int
    """Always `PIPE`."""
    stdout: int
    """Always `PIPE`."""
    stderr: int
    """`PIPE`, as by default, or `STDOUT`."""
    timeout: float | None
    """Seconds after which it is ended, with all that it started."""


class RunOptions(StartOptions, total=False):
    """How a command is run to its end."""

    input: str | bytes | None
    check: bool
    capture_output: Literal[True]
    """Output is always captured."""
    keep: int | None
    """Keep only this many of each stream's last bytes. Without it, a command that writes over 64 MiB is an error."""


@dataclass(frozen=True)
class Call(Generic[Result]):
    method: str
    params: Mapping[str, Any]
    parse: Callable[[Reply], Result]
    data: bytes = b""


def plain(method: str, data: bytes = b"", /, **params: Any) -> Call[Any]:
    return Call(method, params, lambda reply: reply.result, data)


def nothing(method: str, data: bytes = b"", /, **params: Any) -> Call[None]:
    return Call(method, params, lambda _: None, data)


def raw(method: str, /, **params: Any) -> Call[bytes]:
    return Call(method, params, lambda reply: reply.data.get("data", b""))


def record(kind: type[T], method: str, /, **params: Any) -> Call[T]:
    return Call(method, params, lambda reply: built(kind, reply.result))


def records(kind: type[T], method: str, /, **params: Any) -> Call[list[T]]:
    return Call(method, params, lambda reply: [built(kind, row) for row in reply.result])


def settings(given: Mapping[str, Any]) -> dict[str, Any]:
    def spelled(value: Any) -> Any:
        return [f"{name}={text}" for name, text in value.items()] if isinstance(value, Mapping) else value

    return {name.replace("_", "-"): spelled(value) for name, value in given.items()}


def encoded(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else bytes(memoryview(content))


def start(args: Args, options: StartOptions, known: type = StartOptions) -> dict[str, Any]:
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if (options.get("stdin", PIPE), options.get("stdout", PIPE)) != (PIPE, PIPE):
        raise UsageError("`stdin` and `stdout` are always PIPE")
    if options.get("stderr", PIPE) not in (PIPE, STDOUT):
        raise UsageError("`stderr` is PIPE or STDOUT")
    words = [args] if isinstance(args, str | bytes | os.PathLike | InSandbox) else list(args)
    return {
        "args": ["sh", "-c", *words] if options.get("shell", isinstance(args, str)) else words,
        "cwd": options.get("cwd"),
        "env": None if (env := options.get("env")) is None else dict(env),
        "timeout": options.get("timeout"),
        "merge": options.get("stderr") == STDOUT,
    }


def named(args: Args) -> StrPath | Sequence[StrPath]:
    """A command as `subprocess` keeps it, with no hold on its sandbox."""
    if isinstance(args, InSandbox):
        return str(args)
    if isinstance(args, str | bytes | os.PathLike):
        return args
    return [str(word) if isinstance(word, InSandbox) else word for word in args]


def returncode(ending: Mapping[str, Any]) -> int:
    return -int(ending["signal"]) if ending["signal"] else int(ending["status"])


def run(args: Args, text: bool, options: RunOptions) -> Call[CompletedProcess[Any]]:
    def parse(reply: Reply) -> CompletedProcess[Any]:
        stdout, stderr = (reply.data.get(name, b"") for name in ("stdout", "stderr"))
        if reply.result["limit"] == "timeout":
            if timeout := options.get("timeout"):
                raise TimeoutExpired(named(args), timeout, stdout, stderr)
            error = TimedOut("the sandbox's time is up; raise `timeout`")
            error.fixes = [Fix("timeout", None)]
            raise error
        streams: list[Any] = [stdout.decode(errors="replace"), stderr.decode(errors="replace")] if text else [stdout, stderr]
        done = CompletedProcess(named(args), returncode(reply.result), *streams)
        done.limit, done.truncated = reply.result["limit"], reply.result["truncated"]
        if options.get("check"):
            done.check_returncode()
        return done

    params = {**start(args, options, RunOptions), "keep": options.get("keep")}
    return Call("process/run", params, parse, encoded(options.get("input") or b""))


def stat(path: str) -> Call[Stat]:
    return Call("file/stat", {"path": path}, lambda reply: Stat(*(reply.result[name] for name in ("mode", "size", "modified"))))


def search(expression: str, pattern: str, most: int) -> Call[list[Match]]:
    return records(Match, "file/search", expression=expression, pattern=pattern, most=most)


def patch_files(files: Mapping[Any, str | bytes | None]) -> Call[None]:
    contents = [(str(path), None if content is None else encoded(content)) for path, content in files.items()]
    sizes = [(path, None if content is None else len(content)) for path, content in contents]
    return nothing("file/patch", b"".join(content or b"" for _, content in contents), files=sizes)


def close(discard: bool) -> Call[Ended]:
    return record(Ended, "close", discard=discard)


def outcome(sent: Mapping[str, Any]) -> Outcome:
    reasons = [built(Reason, reason) for reason in sent["reasons"]]
    key = sent["public_key"] and pathlib.Path(sent["public_key"])
    return built(Outcome, sent, reasons=reasons, receipt=pathlib.Path(sent["receipt"]), public_key=key)


def end_turn(report: object) -> Call[Any]:
    """A loop's exception may hold anything, so the receipt gets only its type."""
    if isinstance(report, BaseException):
        return plain("turn/end", error=f"the model loop raised {type(report).__name__}")
    return plain("turn/end", report="The model loop returned." if report is None else str(report))


def list_staged(workspace: StrPath | None, everywhere: bool) -> Call[list[StagedWork]]:
    return records(StagedWork, "staged/list", workspace=workspace, all=everywhere)


def diff(id: str | None, workspace: StrPath | None) -> Call[Diff]:
    return record(Diff, "staged/diff", id=id, workspace=workspace)


def apply(id: str | None, path: StrPath | Sequence[StrPath] | None, options: "ApplyOptions") -> Call[Applied]:
    return record(Applied, "staged/apply", id=id, path=[path] if isinstance(path, str | os.PathLike) else path, **options)


def merge(id: str | None, options: "ApplyOptions") -> Call[Merged]:
    def parse(reply: Reply) -> Merged:
        sent = reply.result
        applied, receipt = sent["applied"] and built(Applied, sent["applied"]), sent["receipt"] and pathlib.Path(sent["receipt"])
        return built(Merged, sent, applied=applied, receipt=receipt, reasons=[built(Reason, it) for it in sent["reasons"]])

    return Call("staged/merge", {"id": id, **options}, parse)


class ApplyOptions(TypedDict, total=False):
    """How kept work is applied."""

    workspace: StrPath | None
    unpassed: bool
    """Apply it although it did not pass."""
    reviewed: str | None
    """Refuse unless it still has this digest, which its diff gives."""


def verify(receipts: Sequence[StrPath], options: Mapping[str, Any]) -> Call[Verification]:
    return record(Verification, "receipt/verify", receipts=receipts, options=settings(options))
