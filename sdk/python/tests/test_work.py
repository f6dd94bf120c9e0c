import asyncio
import json
import subprocess

import pytest

import stockade

CHECK = "grep -q right answer"


def write(text):
    return lambda box, prompt: (box / "answer").write_text(text)


def test_a_task_is_retried_checked_applied_and_verified(project):
    prompts, boxes = [], []

    def loop(box, prompt):
        prompts.append(prompt)
        boxes.append(box)
        box.popen(["sleep", "1000"])
        (box / "answer").write_text("right\n" if len(prompts) == 2 else "wrong\n")

    with stockade.stage("Answer", check=CHECK, attempts=2) as work:
        outcome = work.turn(loop)
        assert (outcome.outcome, outcome.changes, list(project.iterdir())) == ("passed", 1, [])
        assert "Answer" in prompts[0] and len(prompts[1]) > len(prompts[0])
        with pytest.raises(stockade.Closed):
            boxes[1].run("true")
        assert "+right" in str(work.diff())
        assert [change["path"] for change in work.apply().changes] == ["answer"]
    assert stockade.verify(outcome.receipt, key=outcome.public_key, tree=project, require_check=CHECK)
    assert not stockade.verify(outcome.receipt, key=outcome.public_key, require_check="true")
    with pytest.raises(stockade.UsageError):
        stockade.verify(outcome.receipt, key=outcome.public_key, require_chek="true")


def test_failed_work_is_kept_and_applied_only_by_name(project):
    with stockade.stage("Answer", check=CHECK) as work:
        outcome = work.turn(write("wrong\n"))
        assert not outcome and outcome.reasons[0].code == "check-failed"
        with pytest.raises(stockade.Refused):
            work.apply()
    assert [(row.id, row.status) for row in stockade.list_staged()] == [(work.id, "failed")]
    assert b"+wrong" in stockade.patch(work.id)
    with pytest.raises(stockade.Refused, match="`unpassed`"):
        stockade.apply(work.id)
    assert list(project.iterdir()) == []
    stockade.apply(work.id, unpassed=True, reviewed=stockade.diff(work.id).digest)
    assert (project / "answer").read_text() == "wrong\n"


def test_work_lands_as_a_branch_a_part_or_a_merge(project):
    def git(*words):
        return subprocess.run(["git", *words], check=True, capture_output=True, text=True).stdout

    (project / "answer").write_text("1\n2\n3\n4\n5\n")
    git("init"), git("config", "user.name", "Test"), git("config", "user.email", "test@example.com")
    git("add", "."), git("commit", "-m", "Start")
    with stockade.stage("Answer", check=CHECK) as work:
        assert work.turn(lambda box, prompt: box.run("echo right >>answer; touch part"))
    branch = stockade.branch(work.id, name="fix")
    assert (branch.checked, branch.kept_commits, branch.commits_lost) == (True, 0, None)
    assert git("show", "fix:answer").endswith("right\n")
    with pytest.raises(stockade.UsageError):
        stockade.apply(work.id, path=[])
    assert not stockade.apply(work.id, path="part").checked
    assert git("status", "--short") == "?? part\n"
    (project / "answer").write_text("mine\n2\n3\n4\n5\n")
    assert stockade.merge(work.id).outcome == "passed"
    assert (project / "answer").read_text() == "mine\n2\n3\n4\n5\nright\n"


def test_a_project_file_counts_once_it_is_trusted(project):
    (project / "stockade.toml").write_text(f'check = ["{CHECK}"]\nadapter = "false"\n')
    with pytest.raises(stockade.UsageError, match="check"):
        stockade.stage("Answer")
    subprocess.run([stockade.binary(), "trust", "--yes"], check=True)
    texts = iter(["wrong", "right"])
    with stockade.stage("Answer", best_of=2) as work:
        outcome = work.turn(lambda box, prompt: write(next(texts))(box, prompt))
    assert (outcome.passed, outcome.id, outcome.rivals[0]["outcome"]) == (True, work.id, "failed")
    with stockade.stage("Answer", with_an_agent=True, permissions="deny") as work:
        assert work.turn().outcome == "inconclusive"


def test_a_loop_that_raises_is_inconclusive_and_can_be_resumed():
    def broken(box, prompt):
        write("right\n")(box, prompt)
        raise KeyError("mine")

    with stockade.stage("Answer", check=CHECK) as work, pytest.raises(KeyError):
        work.turn(broken)
    assert stockade.list_staged()[0].status == "inconclusive"
    with stockade.resume() as work:
        assert work.turn(lambda box, prompt: "More" in prompt or 1 / 0, tell="More")
        assert work.check()
        work.discard()
    assert stockade.list_staged() == []


def test_an_acp_agent_asks_the_client():
    steps = [
        {"permission": {"title": "Write it", "kind": "edit"}},
        {"write": {"path": "answer", "content": "right\n"}},
        {"say": "I wrote \x1b[2Jit\n"},
        {"mcp": {"tool": "submit_verdict", "arguments": {"done": True, "report": "written"}}},
    ]
    asked, heard = [], []
    adapter = f"{stockade.binary()} scripted-agent '{json.dumps({'steps': steps})}'"
    listeners = {"on_permission": lambda question: asked.append(question.title) or True, "on_event": heard.append}
    with stockade.stage("Answer", adapter=adapter, tool=stockade.binary(), check=CHECK, **listeners) as work:
        outcome = work.turn()
    assert outcome, outcome.reasons
    said = "".join(event.text for event in heard if event.kind == "said")
    assert asked == ["Write it"] and "I wrote" in said and "\x1b" not in said


async def test_a_cancelled_turn_is_signed():
    started = asyncio.Event()

    async def stuck(box, prompt):
        await (box / "answer").write_text("right\n")
        started.set()
        await box.run(["sleep", "1000"])

    async with stockade.aio.stage("Answer", check=CHECK) as work:
        turn = asyncio.create_task(work.turn(stuck))
        await started.wait()
        turn.cancel()
        with pytest.raises(asyncio.CancelledError):
            await turn
    assert (await stockade.aio.list_staged())[0].status == "inconclusive"

    async def nothing_more(box, prompt):
        pass

    async with stockade.aio.resume(work.id) as work:
        assert await work.turn(nothing_more)
        assert (await work.apply()).id == work.id


def test_the_blocking_turn_refuses_an_async_loop():
    async def loop(box, prompt): ...

    with stockade.stage("Task", check="true") as work, pytest.raises(stockade.UsageError, match="aio"):
        work.turn(loop)


@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.parametrize("loop", [lambda *_: asyncio.sleep(0), lambda *_: (step for step in ())])
def test_a_loop_that_only_returns_what_would_run_does_not_pass(loop):
    with stockade.stage("Task", check="true") as work, pytest.raises(stockade.UsageError, match="never run"):
        work.turn(loop)
    assert stockade.list_staged()[0].status == "inconclusive"


def test_a_diff_shows_no_secret_that_its_file_already_had(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "decoy-value-123")
    (project / "conf").write_text("token=decoy-value-123\nport=1\n")
    with stockade.stage("Move the port", check="true", secret="TOKEN") as work:
        assert work.turn(lambda box, prompt: box.run("sed -i s/port=1/port=2/ conf"))
        assert " token=[REDACTED]\n-port=1\n+port=2" in str(work.diff())
