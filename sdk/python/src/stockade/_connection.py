"""One `stockade serve` process, and the calls that wait for it. Its sandboxes end when this process does."""

import atexit
import binascii
import itertools
import json
import logging
import os
import queue
import select
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ._errors import Closed, ProtocolError, UsageError, from_wire
from ._types import Event, HostQuestion, InSandbox, Question, built

PROTOCOL = 1
MAX_FRAME = 8 << 20
PIECE = 256 << 10
LEVELS = {"warning": logging.WARNING, "error": logging.ERROR, "note": logging.INFO}

log = logging.getLogger("stockade")


class Reply(NamedTuple):
    result: Any
    data: Mapping[str, bytes]


class Listeners(NamedTuple):
    """Who hears of one handle's events, and who answers its questions."""

    event: Callable[[Event], object] | None = None
    permission: Callable[[Question], object] | None = None
    host: Callable[[HostQuestion], object] | None = None


def binary() -> Path:
    """The `stockade` program: the one that STOCKADE_BINARY names, or else the one that came with this package."""
    return Path(os.environ.get("STOCKADE_BINARY") or Path(__file__).with_name("_stockade"))


def _path_or_list(value: object) -> object:
    if isinstance(value, InSandbox):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes | bytearray):
        return list(value)
    raise TypeError(f"give text, a path or a number, not {type(value).__name__}")


encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_path_or_list).encode


def _frame(**members: object) -> bytes:
    try:
        frame = encode({"jsonrpc": "2.0", **members}).encode() + b"\n"
    except (TypeError, ValueError) as error:
        why = "text and paths must be valid Unicode" if isinstance(error, UnicodeError) else error
        raise UsageError(f"cannot send that: {why}") from None
    if len(frame) > MAX_FRAME:
        raise UsageError("a call's arguments are over 8 MiB; put the bulk in a file, or in the command's input")
    return frame


def _pieces(call: int, data: bytes) -> Iterator[bytes]:
    for start in range(0, len(data), PIECE):
        piece = binascii.b2a_base64(data[start : start + PIECE], newline=False)
        yield b'{"jsonrpc":"2.0","method":"bytes","params":{"id":%d,"data":"%b"}}\n' % (call, piece)


class Connection:
    """Any thread may call. One thread reads, and another writes whatever an interrupt could cut in two."""

    def __init__(self) -> None:
        try:
            # In a session of its own, it is spared the Ctrl-C that this process may mean to handle.
            self._server = subprocess.Popen(
                [binary(), "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
        except OSError as error:
            raise ProtocolError(f"cannot start stockade: {error}; install this package again, or set STOCKADE_BINARY") from None
        assert self._server.stdin is not None
        self._input = self._server.stdin
        self._room = select.poll()
        self._room.register(self._input, select.POLLOUT)
        self._owner = os.getpid()
        self._ids = itertools.count(1)
        self._lock = threading.Lock()
        self._waiting: dict[int, tuple[Future[Reply], dict[str, list[bytes]]]] = {}
        self._listeners: dict[int, Listeners] = {}
        self._backlog: queue.SimpleQueue[Iterable[bytes] | None] = queue.SimpleQueue()
        self._unwritten = 0
        self._is_retired = False
        self.failure: str | None = None
        self._reader = threading.Thread(target=self._read, name="stockade reader", daemon=True)
        self._reader.start()
        threading.Thread(target=self._write, name="stockade writer", daemon=True).start()
        self.send("initialize", {"protocol": PROTOCOL, "naming": "snake"})[1].add_done_callback(self._greeted)

    def send(
        self, method: str, params: Mapping[str, Any], data: bytes = b"", listeners: Listeners | None = None
    ) -> tuple[int, Future[Reply]]:
        """Starts a call. With `listeners` it opens a handle, which keeps the connection until it is released."""
        if os.getpid() != self._owner:
            raise Closed("that was opened before this process was forked; open another here")
        call = next(self._ids)
        frame = _frame(id=call, method=method, params=params)
        future: Future[Reply] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            if self.failure:
                raise ProtocolError(self.failure)
            self._waiting[call] = (future, {})
            if listeners is not None:
                self._listeners[call] = listeners
            self._put(frame, _pieces(call, data) if data else None)
        return call, future

    def cancel(self, call: int) -> None:
        self._tell(_frame(method="cancel", params={"id": call}))

    def release(self, handle: int) -> None:
        with self._lock:
            self._listeners.pop(handle, None)
            self._end_if_unused()

    def retire(self) -> None:
        """Lets the program end once nothing is open."""
        with self._lock:
            self._is_retired = True
            self._end_if_unused()

    def end(self) -> None:
        """Returns once the program has swept or signed whatever was open."""
        self._backlog.put(None)
        self._reader.join()

    def abandon_after_fork(self) -> None:
        """The child's copy of the pipe would hide the parent's end from the program."""
        with suppress(ValueError), open(os.devnull, "wb") as nothing:
            os.dup2(nothing.fileno(), self._input.fileno(), inheritable=False)

    def require_other_thread(self) -> None:
        if threading.current_thread() is self._reader:
            raise UsageError("`on_event` cannot wait for a call, since no answer is read until it returns")

    def _greeted(self, greeting: Future[Reply]) -> None:
        if error := greeting.exception():
            self.failure = self.failure or str(error)

    def _end_if_unused(self) -> None:
        if self._is_retired and not self._listeners and not self._waiting:
            self._backlog.put(None)

    def _tell(self, frame: bytes) -> None:
        if os.getpid() == self._owner:
            with self._lock:
                self._put(frame, None)

    def _put(self, frame: bytes, before: Iterable[bytes] | None) -> None:
        """Writes a small frame at once if that cannot wait, which saves waking the writer. The lock is held."""
        if before or self._unwritten or len(frame) > select.PIPE_BUF or not self._room.poll(0):
            self._unwritten += 1
            self._backlog.put(itertools.chain(before or (), [frame]))
        else:
            # The reader fails the call if the program has gone.
            with suppress(BrokenPipeError):
                os.write(self._input.fileno(), frame)

    def _write(self) -> None:
        with suppress(BrokenPipeError), self._input:
            while (frames := self._backlog.get()) is not None:
                for frame in frames:
                    self._input.write(frame)
                self._input.flush()
                with self._lock:
                    self._unwritten -= 1
            with self._lock:
                self._unwritten += 1

    def _read(self) -> None:
        assert self._server.stdout is not None
        try:
            with self._server.stdout as frames:
                for frame in frames:
                    self._receive(json.loads(frame.decode()))
        except Exception as error:
            self.failure = f"stockade sent what this package cannot read: {error}"
        self._backlog.put(None)
        status = self._server.wait()
        with self._lock:
            self.failure = self.failure or f"stockade ended with status {status}, and its sandboxes with it; open another"
            waiting, self._waiting = self._waiting, {}
        for future, _ in waiting.values():
            future.set_exception(ProtocolError(self.failure))
        _alive.discard(self)

    def _receive(self, message: dict[str, Any]) -> None:
        method, params = message.get("method"), message.get("params", {})
        if method is None:
            self._settle(message)
        elif method == "bytes":
            self._waiting[params["id"]][1].setdefault(params["name"], []).append(binascii.a2b_base64(params["data"]))
        elif method == "event":
            self._hear(self._listeners.get(params["handle"], Listeners()), built(Event, params))
        elif method in ("permission", "host"):
            answer = self._answer if method == "permission" else self._answer_host
            question = (self._listeners.get(params["handle"], Listeners()), params, message["id"])
            threading.Thread(target=answer, args=question, name="stockade question", daemon=True).start()

    def _settle(self, message: dict[str, Any]) -> None:
        if message["id"] is None:
            raise from_wire(message["error"])
        with self._lock:
            future, pieces = self._waiting.pop(message["id"])
            self._end_if_unused()
        if "error" in message:
            future.set_exception(ProtocolError(self.failure) if self.failure else from_wire(message["error"]))
            return
        data = {name: b"".join(parts) for name, parts in pieces.items()}
        future.set_result(Reply(json.loads(data["result"]) if "result" in data else message["result"], data))

    def _hear(self, listeners: Listeners, event: Event) -> None:
        try:
            if listeners.event:
                listeners.event(event)
            else:
                log.log(LEVELS.get(event.kind, logging.DEBUG), "%s", "\n  ".join([event.text, *event.items]))
        except Exception:
            log.exception("`on_event` failed")

    def _answer(self, listeners: Listeners, asked: Mapping[str, Any], call: int) -> None:
        answer: object = False
        try:
            answer = listeners.permission and listeners.permission(built(Question, asked))
        except Exception:
            log.exception("`on_permission` failed, so the call is denied")
        finally:
            self._tell(_frame(id=call, result="allow" if answer is True else "allow-kind" if answer == "allow-kind" else "deny"))

    def _answer_host(self, listeners: Listeners, asked: Mapping[str, Any], call: int) -> None:
        answer: object = False
        try:
            answer = listeners.host and listeners.host(built(HostQuestion, asked))
        except Exception:
            log.exception("`on_host` failed, so the host is denied")
        finally:
            answer = "once" if answer is True else answer
            self._tell(_frame(id=call, result=answer if answer in ("once", "run", "save") else "deny"))


_alive: set[Connection] = set()
_current: tuple[object, Connection] | None = None
_choosing = threading.Lock()


def begin(method: str, params: Mapping[str, Any], listeners: Listeners) -> tuple[Connection, int, Future[Reply]]:
    """Opens a handle on the shared program, or on a new one if this process's folder or environment has changed."""
    global _current
    with _choosing:
        # A folder that was removed and made again is another folder.
        surroundings = (os.getcwd(), os.stat(".").st_ino, dict(os.environ))
        if _current is None or _current[0] != surroundings or _current[1].failure:
            if _current:
                _current[1].retire()
            _current = None
            _current = (surroundings, Connection())
            _alive.add(_current[1])
        return _current[1], *_current[1].send(method, params, listeners=listeners)


@atexit.register
def _end_all() -> None:
    for connection in list(_alive):
        connection.end()


def _forget_all() -> None:
    global _current, _choosing
    for connection in _alive:
        connection.abandon_after_fork()
    _alive.clear()
    _current, _choosing = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_all)
