import pytest
from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import SandboxIntegrationTests

import stockade
from stockade.deepagents import StockadeBackend

# The framework's own `BaseSandbox` fails these whatever runs its commands: its `glob` and `write` have changed since.
OUTDATED = {
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
}


@pytest.fixture(autouse=True)
def outdated(request):
    if request.node.originalname in OUTDATED:
        request.applymarker(pytest.mark.xfail(reason="the suite is older than the framework", strict=True))


class TestStandard(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self, tmp_path_factory):
        with stockade.Sandbox(workspace=tmp_path_factory.mktemp("workspace"), env={"PATH": "/tmp:/usr/bin:/bin"}) as box:
            # Two of the tests start `python`.
            box.run("ln -s $(command -v python3) /tmp/python", check=True)
            yield StockadeBackend(box)


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def test_an_agent_earns_a_pass(project):
    calls = [
        ("write_file", {"file_path": f"{project}/add.sh", "content": "echo $((40 + 2))\n"}),
        ("execute", {"command": "sh add.sh | tee answer"}),
    ]
    steps = [AIMessage("", tool_calls=[{"name": name, "args": args, "id": name}]) for name, args in calls]

    def loop(box, prompt):
        agent = create_deep_agent(Scripted(messages=iter([*steps, AIMessage("done")])), backend=StockadeBackend(box))
        messages = agent.invoke({"messages": [("user", prompt)]})["messages"]
        assert messages[-2].text.startswith("42\n")

    with stockade.stage("Add", check="grep -qx 42 answer") as work:
        assert work.turn(loop)
    assert list(project.iterdir()) == []
