import asyncio
import errno
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import SECRET

import stockade


def running(mark):
    def has_mark(file):
        try:
            return mark.encode() in file.read_bytes()
        except OSError:
            return False

    return any(map(has_mark, Path("/proc").glob("[0-9]*/cmdline")))


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def sleeper():
    mark = f"1000.{uuid.uuid4().int % 10**12}"
    return mark, ["sleep", mark]


def test_no_arguments_confine_the_current_folder(project, tmp_path):
    (tmp_path / "decoy").write_text("private")
    with stockade.Sandbox() as box:
        assert box.run("pwd; echo made >file; echo $TOKEN", text=True).stdout == f"{project}\n\n"
        assert box.run(["cat", tmp_path / "decoy"]).returncode == 1
        with pytest.raises(FileNotFoundError):
            box.path(tmp_path / "decoy").read_text()
    assert (project / "file").read_text() == "made\n"
    assert box.close().report["network"] == "none"
    with pytest.raises(stockade.Closed):
        box.run("true")


def test_run_is_like_subprocess(box):
    (box / "sub").mkdir()
    done = box.run("cat; echo $A ${PWD##*/} >&2; exit 3", input=b"\xff\0", env={"A": "b"}, cwd="sub")
    assert (done.returncode, done.stdout, done.stderr) == (3, b"\xff\0", b"b sub\n")
    assert isinstance(done, subprocess.CompletedProcess)
    assert box.run("echo a; echo b >&2; echo c", stderr=subprocess.STDOUT, text=True).stdout == "a\nb\nc\n"
    assert box.run("kill -TERM $$").returncode == -signal.SIGTERM
    with pytest.raises(subprocess.CalledProcessError):
        box.run("false", check=True)
    with pytest.raises(subprocess.TimeoutExpired) as expired:
        box.run("echo early; sleep 60", timeout=1)
    assert (expired.value.stdout, expired.value.code) == (b"early\n", 124)
    cut = box.run("seq 100000", keep=7)
    assert (cut.stdout, cut.truncated) == (b"100000\n", True)
    with pytest.raises(stockade.FileError, match="keep"):
        box.run("trap '' PIPE; while :; do cat /dev/zero; done")


def test_errors_have_the_codes_and_fixes_of_the_command_line(box):
    with pytest.raises(FileNotFoundError) as missing:
        box.run(["no-such-program"])
    assert missing.value.code == 127
    with pytest.raises(stockade.NotExecutable) as refused:
        box.run(["/etc/passwd"])
    assert refused.value.code == 126
    with pytest.raises(stockade.UsageError, match="`allow_host`") as wrong:
        stockade.Sandbox(allow_host="not a host")
    assert (wrong.value.code, wrong.value.fixes[0].setting) == (2, "allow_host")


@pytest.mark.parametrize(
    "settings",
    [
        {"hidee": ".env"},
        {"frozen": "tests", "staged": True},
        {"allow_model": []},
        {"direct": True, "staged": True},
        {"network": ["none", "host"]},
        {"timeout": float("nan")},
        {"hide": b".env"},
        {"workspace": "\udcff"},
    ],
    ids=ascii,
)
def test_a_setting_that_would_not_hold_is_refused(settings):
    with pytest.raises(stockade.UsageError):
        stockade.Sandbox(**settings)


def test_a_bad_call_leaves_the_sandbox_usable(box):
    for args, options in [([], {}), ("true", {"timeout": -1}), (["echo", "x" * (9 << 20)], {}), ("true", {"env": {"A": 1}})]:
        with pytest.raises(stockade.UsageError):
            box.run(args, **options)
    with pytest.raises(TypeError, match="timout"):
        box.run("true", timout=1)
    assert box.run("true").returncode == 0


@pytest.mark.parametrize("top", ["inside", "/tmp/inside"])
def test_paths_are_like_pathlib(box, top):
    folder = box.path(top) / "a b"
    folder.mkdir(parents=True)
    folder.mkdir(exist_ok=True)
    file = folder / "-file"
    content = os.urandom(1 << 20)
    file.write_bytes(content)
    assert (file.read_bytes(), file.stat().st_size) == (content, len(content))
    assert (file.is_file(), file.is_dir(), folder.is_dir(), (folder / "no").exists()) == (True, False, True, False)
    moved = file.rename(folder / "moved")
    assert folder.iterdir() == [moved.rename(moved)]
    (folder / "full/file").write_text("")
    for call, number in [
        (lambda: moved.rename(folder / "full"), errno.EISDIR),
        (folder.mkdir, errno.EEXIST),
        (folder.read_text, errno.EISDIR),
        (folder.rmdir, errno.ENOTEMPTY),
        (file.unlink, errno.ENOENT),
        (moved.iterdir, errno.ENOTDIR),
        (lambda: moved.read_bytes(most=10), errno.EFBIG),
    ]:
        with pytest.raises(OSError) as failed:
            call()
        assert failed.value.errno == number
    moved.unlink()
    (folder / "full/file").unlink()
    (folder / "full").rmdir()
    folder.rmdir()
    assert box.path(top).iterdir() == []


def test_tools(box, project):
    box.patch({".gitignore": "b.py\n", "a.py": "x = 1\n", "b.py": "x = 2\n", "gone": ""})
    box.patch({"gone": None})
    assert box.glob("*.py") == [box / "a.py"]
    assert box.search("x = ") == [stockade.Match("a.py", 1, "x = 1")]
    with pytest.raises(PermissionError):
        box.patch({"a.py": "changed", ".mcp.json": "{}"})
    assert sorted(os.listdir(project)) == [".gitignore", "a.py", "b.py"]
    assert (project / "a.py").read_text() == "x = 1\n"


def test_a_process_streams_both_ways():
    with stockade.Sandbox(secret="TOKEN") as box:
        with box.popen(["cat"]) as cat:
            cat.stdin.write(b"one\n")
            assert (cat.stdout.readline(), cat.poll()) == (b"one\n", None)
            assert cat.communicate(b"x" * (3 << 20) + b"sk") == (b"x" * (3 << 20) + b"sk", b"")
        assert cat.returncode == 0
        with box.popen("echo $TOKEN; exec yes") as flood:
            assert flood.stdout.readline() == b"[REDACTED]\n"
            with pytest.raises(subprocess.TimeoutExpired):
                flood.wait(0.2)
            flood.terminate()
            assert flood.wait() == -signal.SIGTERM
        left = box.popen(sleeper()[1])
    assert left.wait() == -signal.SIGKILL


def test_questions_and_events(project):
    asked, heard = [], []

    def answer(question):
        asked.append(question)
        return {"echo yes": True, "touch no": "no"}[question.command]

    with stockade.Sandbox(on_permission=answer, on_event=heard.append, staged=True) as box:
        assert box.run("echo yes").stdout == b"yes\n"
        for denied in ["touch no", "touch raises"]:
            with pytest.raises(stockade.Refused, match="permission"):
                box.run(denied)
        assert box.cwd.iterdir() == []
    assert [question.kind for question in asked] == ["execute"] * 3
    assert stockade.Event("step", "staging", []) in heard


def test_each_sandbox_has_the_folder_and_variables_of_its_start(box, tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    monkeypatch.setenv("LATER", "set")
    with stockade.Sandbox(env=["LATER"]) as other:
        assert other.run("echo $LATER ${PWD##*/}").stdout == b"set other\n"
    assert box.run("echo ${PWD##*/}").stdout == b"project\n"


def test_a_folder_that_is_made_again_gets_sandboxes(project, monkeypatch):
    for word in ["one", "two"]:
        project.rmdir()
        project.mkdir()
        monkeypatch.chdir(project)
        with stockade.Sandbox() as box:
            assert box.run(["echo", "-n", word], text=True).stdout == word


def test_a_package_that_commands_could_change_is_warned_of(project, monkeypatch, caplog):
    (project / ".venv").mkdir()
    (project / ".gitignore").write_text(".venv\n")
    subprocess.run(["git", "init", "-q"], check=True)
    monkeypatch.setenv("STOCKADE_BINARY", shutil.copy(stockade.binary(), str(project / ".venv")))
    for settings in [{"staged": True}, {"protect": ".venv"}, {}]:
        stockade.Sandbox(**settings).close()
        assert ("installed in the workspace" in caplog.text) == (not settings)


def test_many_sandboxes_at_once_stay_apart():
    everyone = threading.Barrier(12, timeout=120)

    def use(number):
        with stockade.Sandbox(env={"N": str(number)}) as box:
            box.run("echo $N >/tmp/mine")
            everyone.wait()
            return int(box.path("/tmp/mine").read_text())

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(use, range(12))) == list(range(12))


def test_a_killed_client_leaves_nothing_though_its_fork_lives():
    mark, command = sleeper()
    program = """if True:
        import os, sys, stockade
        stockade.Sandbox().popen(input().split())
        os.fork() or print("forked", flush=True)
        sys.stdin.read()
    """
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as client:
        client.stdin.write(" ".join(command).encode() + b"\n")
        assert client.stdout.readline() == b"forked\n"
        assert running(mark)
        client.kill()
        eventually(lambda: not running(mark))


def test_a_server_that_dies_fails_its_calls_and_is_replaced():
    box = stockade.Sandbox()
    threading.Timer(0.2, box._lease.handle.connection._server.kill).start()
    with pytest.raises(stockade.ProtocolError, match="ended"):
        box.run(sleeper()[1])
    with stockade.Sandbox() as again:
        assert again.run("true").returncode == 0


async def test_asyncio(project):
    async def answer(question):
        await asyncio.sleep(0)
        return question.kind != "delete"

    mark, command = sleeper()
    async with stockade.aio.Sandbox(secret="TOKEN", on_permission=answer) as box:
        await (box / "a/file").write_text(SECRET)
        assert await (box / "a/file").read_text() == "[REDACTED]"
        with pytest.raises(stockade.Refused):
            await (box / "a/file").unlink()
        async with box.popen("read line; echo $line; echo last") as process:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(process.stdout.readline(), 0.1)
            await process.write("first\n")
            assert [line async for line in process.stdout] == [b"first\n", b"last\n"]
            assert await process.wait() == 0
        task = asyncio.create_task(box.run(command))
        await asyncio.to_thread(eventually, lambda: running(mark))
        task.cancel()
        await asyncio.to_thread(eventually, lambda: not running(mark))
        assert (await box.run("echo alive", text=True)).stdout == "alive\n"


@pytest.mark.parametrize("change", [lambda box: (box / "kept").unlink(), lambda box: box.patch({"kept": "new"})])
async def test_a_permission_that_comes_after_a_call_was_cancelled_changes_nothing(project, change):
    asked, given_up = asyncio.Event(), asyncio.Event()

    async def answer(question):
        asked.set()
        await given_up.wait()
        return True

    Path("kept").write_text("old")
    async with stockade.aio.Sandbox(on_permission=answer) as box:
        call = asyncio.create_task(change(box))
        await asked.wait()
        call.cancel()
        await asyncio.gather(call, return_exceptions=True)
        given_up.set()
        await box.run("sleep 0.2")
    assert Path("kept").read_text() == "old"


def test_a_timeout_can_cross_to_another_process():
    sent = pickle.loads(pickle.dumps(stockade.TimeoutExpired("sleep 3", 0.1, b"out", b"err")))
    assert (type(sent), sent.cmd, sent.timeout, sent.stdout, sent.stderr) == (
        stockade.TimeoutExpired,
        "sleep 3",
        0.1,
        b"out",
        b"err",
    )


def test_calls_take_the_sandboxs_own_paths_and_communicate_frees_a_process():
    with stockade.Sandbox() as box:
        (box / "a").write_text("text")
        moved = box.path(box.glob("a")[0]).rename("b")
        assert box.run(["cat", moved], cwd=box.workspace, stdout=subprocess.PIPE).stdout == moved.read_bytes() == b"text"
        process = box.popen(["cat"], stdin=subprocess.PIPE)
        assert (process.communicate("in"), process.returncode) == ((b"in", b""), 0)
        with pytest.raises(stockade.Closed):
            process.stdout.read()
