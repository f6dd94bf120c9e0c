"""A command that is talked to while it runs."""

import io
import signal
from collections.abc import Callable, Mapping
from concurrent import futures
from contextlib import closing, suppress
from threading import Thread
from typing import Any, Self

from . import _calls as calls
from ._errors import Closed, TimeoutExpired
from ._handle import Lease

CHUNK = 1 << 20


class Running:
    """What needs no waiting."""

    def __init__(self, lease: Lease, id: int, args: calls.Args) -> None:
        self._lease, self._id = lease, id
        self.args = calls.named(args)
        self._ending = lease.send(self._call("wait")).future

    @property
    def returncode(self) -> int | None:
        """`None` while it runs, and negative if a signal ended it."""
        return calls.returncode(self._exit()) if self._ending.done() else None

    @property
    def limit(self) -> str | None:
        """The limit that ended it, such as `"timeout"`."""
        return self._exit()["limit"] if self._ending.done() else None

    def send_signal(self, number: int) -> None:
        """Signals its process group. It is no error if it has ended."""
        with suppress(Closed):
            self._lease.send(self._call("signal", signal=int(signal.Signals(number))))

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        """Ends it and all that it started."""
        self.send_signal(signal.SIGKILL)

    def _call(self, action: str, data: bytes = b"", **params: Any) -> calls.Call[Any]:
        return calls.plain(f"process/{action}", data, process=self._id, **params)

    def _exit(self) -> Mapping[str, Any]:
        try:
            return dict(self._ending.result().result)
        except Closed:
            return {"signal": signal.SIGKILL, "limit": None}


class _Output(io.RawIOBase):
    def __init__(self, more: Callable[[], bytes]) -> None:
        self._more, self._rest = more, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(self._more())
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


class _Input(io.RawIOBase):
    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self.end: Callable[[], object] | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        whole = memoryview(data).cast("B")
        if self.closed:
            raise ValueError("write to closed file")
        for start in range(0, len(whole), CHUNK):
            self._write(bytes(whole[start : start + CHUNK]))
        return len(whole)

    def close(self) -> None:
        if not self.closed and self.end:
            with suppress(Closed):
                self.end()
        super().close()

    def __del__(self) -> None:
        """The collector can run on a thread that holds the connection's lock, so it must make no call."""


class Popen(Running):
    """As `subprocess.Popen`, with a pipe of bytes for each stream. `stdin` is not buffered.

    To free it, call `communicate`, leave its `with` block, or close its sandbox.
    """

    def __init__(self, lease: Lease, id: int, args: calls.Args) -> None:
        super().__init__(lease, id, args)

        def output(stream: str) -> io.BufferedReader:
            return io.BufferedReader(_Output(lambda: lease.do(calls.raw("process/read", process=id, stream=stream))))

        stdin = _Input(lambda data: lease.do(self._call("write", data)))
        stdin.end = lambda: lease.do(self._call("end-input"))
        self.stdin: io.RawIOBase = stdin
        self.stdout, self.stderr = output("stdout"), output("stderr")
        self._talk: list[futures.Future[bytes]] = []

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if futures.wait([self._ending], timeout).not_done:
            raise TimeoutExpired(self.args, timeout or 0)
        return calls.returncode(self._exit())

    def communicate(self, input: str | bytes | None = None, timeout: float | None = None) -> tuple[bytes, bytes]:
        """Sends the input, and reads both outputs to their end. After a timeout it runs on, and this can be called again."""

        def feed() -> bytes:
            with closing(self.stdin), suppress(BrokenPipeError):
                if input:
                    self.stdin.write(calls.encoded(input))
            return b""

        self._talk = self._talk or [_in_thread(work) for work in (feed, self.stdout.read, self.stderr.read)]
        if futures.wait(self._talk, timeout).not_done:
            raise TimeoutExpired(self.args, timeout or 0)
        self.wait()
        _, stdout, stderr = (done.result() for done in self._talk)
        self.__exit__()
        return stdout, stderr

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Unlike in `subprocess`, a command that still runs is ended."""
        with suppress(Closed):
            self._lease.do(self._call("close"))
        futures.wait([self._ending])


def _in_thread(work: Callable[[], bytes]) -> futures.Future[bytes]:
    done: futures.Future[bytes] = futures.Future()

    def run() -> None:
        try:
            done.set_result(work())
        except Exception as error:
            done.set_exception(error)

    Thread(target=run, daemon=True).start()
    return done
