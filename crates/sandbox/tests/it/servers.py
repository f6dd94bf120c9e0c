"""What test suites do with sockets. It passes outside a sandbox too."""

import asyncio
import ctypes
import errno
import os
import resource
import select
import signal
import socket
import threading
from socket import AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM

HERE = ("127.0.0.1", 18080)


def refusal(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return error.errno


def names_and_conflicts():
    with socket.create_server(HERE) as server, socket.create_connection(HERE) as client:
        accepted, peer = server.accept()
        assert server.getsockname() == client.getpeername() == accepted.getsockname() == HERE
        assert peer == client.getsockname()
        assert refusal(socket.create_server, HERE) == errno.EADDRINUSE
        assert refusal(client.connect, HERE) == errno.EISCONN
        server.listen(9)
        client.close()
        assert accepted.recv(1) == b""
    assert refusal(socket.create_connection, HERE) == errno.ECONNREFUSED
    socket.create_server(HERE).close()


def a_free_port_is_found_and_then_used():
    with socket.socket() as finder:
        finder.bind(("", 0))
        address = finder.getsockname()
    client = socket.socket()
    assert client.connect_ex(address) == errno.ECONNREFUSED
    with socket.create_server(address):
        client.connect(address)


def options_and_epoll_come_before_the_connection():
    with socket.create_server(("localhost", 0)) as server, select.epoll() as poller:
        client = socket.socket(AF_INET, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        poller.register(client, select.EPOLLIN)
        assert client.connect_ex(server.getsockname()) in (0, errno.EINPROGRESS)
        server.accept()[0].sendall(b"x")
        assert poller.poll(30) and client.recv(1) == b"x"
        assert client.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY) and not client.get_inheritable()


def a_full_backlog_holds_up_only_its_own_client():
    for family, address in (AF_INET, ("127.0.0.1", 0)), (AF_UNIX, "full"):
        server = socket.socket(family)
        server.bind(address)
        server.listen(0)
        first, second = socket.socket(family), socket.socket(family)
        first.connect(server.getsockname())
        waiting = threading.Thread(target=second.connect, args=[server.getsockname()])
        waiting.start()
        waiting.join(0.1)
        socket.socket().close()
        server.accept(), server.accept()
        waiting.join()
        assert second.getpeername() == server.getsockname()


def a_signal_ends_a_blocked_connect():
    def give_up(*_):
        raise LookupError

    with socket.create_server(("127.0.0.1", 0), backlog=0) as server, socket.create_connection(server.getsockname()):
        signal.signal(signal.SIGALRM, give_up)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            socket.socket().connect(server.getsockname())
        except LookupError:
            return
    raise AssertionError("it connected")


def many_datagram_sockets():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with socket.socket(AF_INET, SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        for client in [socket.socket(AF_INET, SOCK_DGRAM) for _ in range(100 if most >= 10240 else 60)]:
            client.connect(server.getsockname())
            assert client.send(b"x") == len(server.recv(9))


def both_families_reach_one_server():
    if refusal(lambda: socket.socket(AF_INET6).bind(("::1", 0))):
        return
    with socket.create_server(("::", 18081), family=AF_INET6, dualstack_ipv6=True) as server:
        for host, seen in ("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1"):
            with socket.create_connection((host, 18081)):
                assert server.accept()[0].getsockname()[:2] == (seen, 18081)


def datagrams():
    for address in ("127.0.0.1", 0), HERE, HERE:
        with socket.socket(AF_INET, SOCK_DGRAM) as server, socket.socket(AF_INET, SOCK_DGRAM) as client:
            server.bind(address)
            server.settimeout(30), client.settimeout(30)
            client.sendmsg([b"a", b"b"], [], 0, server.getsockname())
            said, peer = server.recvfrom(9)
            server.sendto(said + b"c", peer)
            assert client.recv(9) == b"abc"
            client.connect(server.getsockname())
            client.send(b"d"), os.write(client.fileno(), b"e")
            assert server.recv(9) + server.recv(9) == b"de"
            server.sendto(b"f", peer)
            assert client.recv(9) == b"f"


def unix_sockets():
    os.mkdir("deep")
    for address in "deep/relative", os.environ["TMPDIR"] + "/absolute", b"\0abstract":
        with socket.socket(AF_UNIX) as server, socket.socket(AF_UNIX) as client:
            server.bind(address)
            server.listen()
            assert refusal(socket.socket(AF_UNIX).bind, address) == errno.EADDRINUSE
            client.connect(address)
            assert server.getsockname() == client.getpeername() == address
            socket.send_fds(client, [b"x"], [0])
            assert socket.recv_fds(server.accept()[0], 1, 1)[1]
        assert refusal(socket.socket(AF_UNIX).connect, address) == errno.ECONNREFUSED
    socket.socket(AF_UNIX).bind(b"\0abstract")
    assert refusal(socket.socket(AF_UNIX).connect, "missing") == errno.ENOENT


async def an_event_loop():
    async def echo(reader, writer):
        writer.write(await reader.readline())

    async with await asyncio.start_server(echo, "localhost", 18082):
        reader, writer = await asyncio.open_connection("localhost", 18082)
        writer.write(b"hello\n")
        assert await reader.readline() == b"hello\n"


names_and_conflicts()
a_free_port_is_found_and_then_used()
options_and_epoll_come_before_the_connection()
a_full_backlog_holds_up_only_its_own_client()
both_families_reach_one_server()
a_signal_ends_a_blocked_connect()
datagrams()
many_datagram_sockets()
unix_sockets()
asyncio.run(an_event_loop())
assert (1, "lo") in socket.if_nameindex()
# Programs that hold keys ask not to be dumped.
ctypes.CDLL(None).prctl(4, 0)
names_and_conflicts()
print("done")
