"""Waiting for calls, by blocking or under asyncio. A wait that is interrupted cancels its call."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import TypeVar

from ._calls import Call
from ._connection import Connection, Listeners, Reply, begin
from ._errors import Closed, StockadeError

T = TypeVar("T")


class Pending:
    """A call that was sent, and what to do if its caller stops waiting."""

    def __init__(self, connection: Connection, id: int, future: Future[Reply]) -> None:
        self.connection, self.id, self.future = connection, id, future
        self.give_up: Callable[[], None] = lambda: connection.cancel(id)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if not self.future.done() or error is not self.future.exception():
                self.give_up()
            raise

    def wait(self) -> Reply:
        with self._waiting():
            self.connection.require_other_thread()
            return self.future.result()

    async def awaited(self) -> Reply:
        with self._waiting():
            return await asyncio.wrap_future(self.future)


class Handle:
    """An open sandbox or work."""

    def __init__(self, call: Call[object], listeners: Listeners) -> None:
        self.opening = Pending(*begin(call.method, call.params, listeners))
        self.connection, self.id = self.opening.connection, self.opening.id
        self.opening.give_up = self._abandon
        self.opening.future.add_done_callback(self._release_if_refused)
        self._closing: Pending | None = None

    def send(self, call: Call[object]) -> Pending:
        if self._closing:
            raise Closed("it has been closed; open another")
        params = {**call.params, "handle": self.id}
        return Pending(self.connection, *self.connection.send(call.method, params, call.data))

    def send_whole(self, call: Call[object]) -> Pending:
        """For a call that can be cancelled only with all of its work."""
        pending = self.send(call)
        pending.give_up = self.cancel
        return pending

    def close(self, call: Call[object]) -> Pending:
        """Sends the last call. Closing again only waits for that."""
        if not self._closing or call.method != "close":
            self._closing = self.send(call)
            self._closing.future.add_done_callback(lambda _: self.connection.release(self.id))
        return self._closing

    def cancel(self) -> None:
        self.connection.cancel(self.id)

    def cancel_for(self, error: BaseException) -> None:
        """After an interrupt or a cancellation, the caller should not have to wait for checks."""
        if not isinstance(error, Exception):
            self.cancel()

    def _release_if_refused(self, opened: Future[Reply]) -> None:
        if opened.exception():
            self.connection.release(self.id)

    def _abandon(self) -> None:
        self.cancel()
        with suppress(StockadeError):
            self.close(Call("close", {"discard": True}, lambda _: None))


class Lease:
    """The use of a handle's sandbox. A turn's ends before its work does."""

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.is_over = False

    def send(self, call: Call[object]) -> Pending:
        if self.is_over:
            raise Closed("that sandbox ended with its turn")
        return self.handle.send(call)

    def do(self, call: Call[T]) -> T:
        return call.parse(self.send(call).wait())

    async def ado(self, call: Call[T]) -> T:
        return call.parse(await self.send(call).awaited())

    def spawn(self, call: Call[object]) -> Pending:
        pending = self.send(call)

        def give_up() -> None:
            pending.connection.cancel(pending.id)
            pending.future.add_done_callback(lambda _: self.forget(pending.id))

        pending.give_up = give_up
        return pending

    def forget(self, process: int) -> None:
        """Ends a process and frees it, without waiting."""
        with suppress(StockadeError):
            self.send(Call("process/close", {"process": process}, lambda _: None))


def alone(call: Call[object]) -> Pending:
    """Sends a call that needs no handle."""
    pending = Pending(*begin(call.method, call.params, Listeners()))
    pending.future.add_done_callback(lambda _: pending.connection.release(pending.id))
    return pending
