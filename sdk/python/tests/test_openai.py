import io
from pathlib import Path

import pytest
from agents import RunConfig, Runner
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall

import stockade
from stockade.openai import StockadeSandboxClient

BROKEN = "echo $((40 - 2))\n"
PATCH = "*** Begin Patch\n*** Update File: add.sh\n@@\n-echo $((40 - 2))\n+echo $((40 + 2))\n*** End Patch\n"


async def edit_and_run(client, decoy, manifest=None):
    model = ScriptedModel(
        [
            [ResponseCustomToolCall(type="custom_tool_call", name="apply_patch", call_id="edit", input=PATCH)],
            [function_call("exec_command", {"cmd": f"sh add.sh | tee answer; cat {decoy}"}, call_id="run")],
            [assistant_message("done")],
        ]
    )
    agent = SandboxAgent(name="Fixer", model=model, default_manifest=manifest)
    result = await Runner.run(
        agent, "Fix it", run_config=RunConfig(sandbox=SandboxRunConfig(client=client), tracing_disabled=True)
    )
    printed = [item.output for item in result.new_items if item.type == "tool_call_output_item"][-1]
    assert result.final_output == "done"
    assert "\n42\n" in printed and "private" not in printed


@pytest.fixture
def decoy(tmp_path):
    (tmp_path / "decoy").write_text("private")
    return tmp_path / "decoy"


async def test_an_agent_edits_and_runs_a_file_of_its_manifest(decoy):
    await edit_and_run(StockadeSandboxClient(), decoy, Manifest(entries={"add.sh": File(content=BROKEN.encode())}))
    assert await stockade.aio.list_staged() == []


async def test_the_copy_of_a_workspace_is_kept_for_review(project, decoy):
    (project / "add.sh").write_text(BROKEN)
    await edit_and_run(StockadeSandboxClient(workspace=project), decoy)
    assert (project / "add.sh").read_text() == BROKEN
    assert "+echo $((40 + 2))" in str(await stockade.aio.diff())


async def test_an_agent_earns_a_pass(project, decoy):
    (project / "add.sh").write_text(BROKEN)
    async with stockade.aio.stage("Fix it", check="grep -qx 42 answer") as work:
        assert await work.turn(lambda box, prompt: edit_and_run(StockadeSandboxClient(box), decoy))


async def test_a_session_is_resumed_from_its_snapshot(tmp_path):
    client = StockadeSandboxClient()
    async with await client.create(snapshot=LocalSnapshotSpec(base_path=tmp_path / "snapshots")) as first:
        await first.write(Path("kept/file"), io.BytesIO(b"\xff"))
    state = client.deserialize_session_state(client.serialize_session_state(first.state))
    async with await client.resume(state) as second:
        assert (await second.read(Path("kept/file"))).read() == b"\xff"
