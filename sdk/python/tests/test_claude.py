import os

import pytest
from claude_agent_sdk import ClaudeAgentOptions, query
from scripted_model import scripted_model

from stockade.claude import cli_path

KEY = "sk-ant-decoy-0123456789abcdef"


@pytest.mark.skipif(
    "STOCKADE_REAL_AGENTS" not in os.environ, reason="only scripts/sdk-check gives it a network of loopback alone"
)
async def test_a_turn_is_confined_and_never_holds_the_key(project, tmp_path):
    (tmp_path / "decoy").write_text("private")
    # Modules in the workspace are the agent's, and the launcher runs outside the sandbox.
    (project / "json.py").write_text("raise SystemExit('imported from the workspace')")
    command = f"cat /proc/[0-9]*/environ >variables; cat {tmp_path}/decoy; echo ran $((40 + 2))"
    with scripted_model(command, KEY) as url:
        env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": url}
        options = ClaudeAgentOptions(cli_path=cli_path(timeout="2m"), cwd=project, env=env, allowed_tools=["Bash"])
        messages = [message async for message in query(prompt="Look around", options=options)]
    assert "ran 42" in messages[-1].result and "private" not in messages[-1].result
    variables = (project / "variables").read_text()
    assert "ANTHROPIC_API_KEY=" in variables and KEY not in variables
