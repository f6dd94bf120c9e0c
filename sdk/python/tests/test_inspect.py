import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, bash_session
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from stockade.inspect import StockadeEnvironment, spec

NEED_A_SECOND_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture
async def sandbox_env(request):
    if request.node.originalname in NEED_A_SECOND_USER:
        request.applymarker(pytest.mark.xfail(reason="a sandbox has one user", strict=True))
    environments = await StockadeEnvironment.sample_init("self-check", None, {})
    yield environments["default"]
    await StockadeEnvironment.sample_cleanup("self-check", None, environments, False)


def scripted(*calls):
    outputs = [*(ModelOutput.for_tool_call("mockllm", *call) for call in calls), ModelOutput.from_content("mockllm", "done")]
    for output in outputs:
        output.usage = ModelUsage()
    return get_model("mockllm/model", custom_outputs=outputs)


def test_a_shell_lasts_between_tool_calls(tmp_path):
    model = scripted(("bash_session", {"action": "type_submit", "input": "echo $((40 + 2))"}))
    task = Task(dataset=[Sample("Add")], solver=[use_tools(bash_session(wait_for_output=1)), generate()], sandbox="stockade")
    (log,) = eval(task, model=model, display="none", log_dir=str(tmp_path / "logs"))
    assert log.status == "success", log.error
    assert "42" in log.samples[0].messages[2].text


@pytest.mark.parametrize("on_project", [False, True])
def test_an_evaluation(project, tmp_path, on_project):
    (project / "project.txt").write_text("from the project\n")
    (tmp_path / "decoy").write_text("private")
    model = scripted(("bash", {"command": f"cat given.txt project.txt {tmp_path}/decoy; touch made"}))
    task = Task(
        dataset=[Sample("Look", files={"given.txt": "from the sample\n"})],
        solver=[use_tools(bash()), generate()],
        sandbox=spec(workspace=project, memory="1G") if on_project else "stockade",
    )
    (log,) = eval(task, model=model, display="none", log_dir=str(tmp_path / "logs"))
    assert log.status == "success", log.error
    seen = read_eval_log(log.location).samples[0].messages[2].text
    assert "from the sample" in seen and "private" not in seen
    assert ("from the project" in seen) == on_project
    assert [path.name for path in project.iterdir()] == ["project.txt"]
