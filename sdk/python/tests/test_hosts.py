import asyncio
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import stockade


@pytest.fixture
def port():
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def get(host):
    return ["curl", "-s", "--noproxy", "", "-o", "/dev/null", "-w", "%{http_code}", f"http://{host}/"]


@pytest.mark.parametrize(
    ("answer", "status", "questions"), [(True, b"200", 2), ("run", b"200", 1), (False, b"403", 1), ("yes", b"403", 1)]
)
def test_on_host_answers_for_a_host(port, answer, status, questions):
    asked = []
    with stockade.Sandbox(on_host=lambda question: asked.append(question) or answer) as box:
        assert [box.run(get(f"127.0.0.1:{port}")).stdout for _ in range(2)] == [status] * 2
    assert asked == [stockade.HostQuestion("127.0.0.1", port, private=True, name=None)] * questions


def test_a_denial_wins_and_a_failing_handler_denies(port):
    asked, heard = [], []

    def fail(question):
        asked.append(question.host)
        raise RuntimeError

    with stockade.Sandbox(on_host=fail, on_event=heard.append, deny_host="localhost") as box:
        assert [box.run(get(host)).stdout for host in (f"127.0.0.1:{port}", "a.test:81")] == [b"403"] * 2
    assert asked == ["a.test"]
    assert [event.items for event in heard if event.kind == "hosts-denied"] == [["a.test:81"]]


def test_an_async_handler_saves_a_host(port):
    async def save(_):
        return "save"

    async def main():
        async with stockade.aio.Sandbox(on_host=save) as box:
            return (await box.run(get(f"127.0.0.1:{port}"))).stdout

    assert asyncio.run(main()) == b"200"
    with stockade.Sandbox() as box:
        assert box.run(get(f"127.0.0.1:{port}")).stdout == b"200"
