"""Prints the figures of one `sdk-*` row as JSON. It takes `live`, `pool` or `sessions`, and how many."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import stockade

ECHO = ["/bin/echo", "hello"]
PAUSE = 0.05


def live(rounds: int) -> tuple[float, float | None]:
    with stockade.Sandbox(backend="native") as box:
        sides: list[Callable[[], bytes]] = [
            lambda: box.run(ECHO).stdout,
            lambda: subprocess.run(ECHO, capture_output=True, check=False).stdout,
        ]
        seconds: list[list[float]] = [[], []]
        for round in range(rounds):
            for side in (round % 2, 1 - round % 2):
                began = time.perf_counter()
                said = sides[side]()
                seconds[side].append(time.perf_counter() - began)
                assert said == b"hello\n"
    return statistics.median(seconds[0]), statistics.median(seconds[1])


def pool(rounds: int) -> tuple[float, float | None]:
    ours, peer = [], []
    for _ in range(rounds):
        time.sleep(PAUSE)
        began = time.perf_counter()
        with stockade.Sandbox(backend="native") as box:
            said = box.run(ECHO).stdout
            ours.append(time.perf_counter() - began)
            box.run("test ! -e /tmp/used && touch /tmp/used", check=True)
        time.sleep(PAUSE)
        began = time.perf_counter()
        plain = subprocess.run(ECHO, capture_output=True, check=False).stdout
        peer.append(time.perf_counter() - began)
        assert said == plain == b"hello\n"
    return statistics.median(ours), statistics.median(peer)


def memory_of_tree(pid: int) -> int:
    """Bytes of a process and its descendants, with each shared page counted once."""
    children = [child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]
    try:
        figures = Path(f"/proc/{pid}/smaps_rollup").read_text()
    except PermissionError:
        # A sandbox's init cannot be inspected by its user. All of its resident pages count instead, shared or not.
        figures = Path(f"/proc/{pid}/status").read_text()
    own = next(line for line in figures.splitlines() if line.startswith(("Pss:", "VmRSS:")))
    return int(own.split()[1]) * 1024 + sum(memory_of_tree(int(child)) for child in children)


def sessions(count: int) -> tuple[float, float | None]:
    before = memory_of_tree(os.getpid())
    with ExitStack() as stack, ThreadPoolExecutor(8) as threads:
        opened = threads.map(lambda number: stockade.Sandbox(backend="native", env={"N": str(number)}), range(count))
        boxes = [stack.enter_context(box) for box in opened]
        for box in boxes:
            box.run("echo $N >/tmp/mine", check=True)
        assert list(threads.map(lambda box: int(box.run("cat /tmp/mine").stdout), boxes)) == list(range(count))
        return (memory_of_tree(os.getpid()) - before) / count, None


ours, peer = {"live": live, "pool": pool, "sessions": sessions}[sys.argv[1]](int(sys.argv[2]))
print(json.dumps({"ours": ours, "peer": peer, "peak": 0}))
