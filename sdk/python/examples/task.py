"""Runs a command in a sandbox, then a staged task with a check and a receipt. It needs no key and no network."""

import os
import tempfile

import stockade


def model_loop(box: stockade.Session, prompt: str) -> str:
    """A real loop would send `prompt` to a model, and answer its tool calls with `box`."""
    (box / "greeting.txt").write_text("hello\n")
    return f"Done: {prompt}"


with tempfile.TemporaryDirectory() as project:
    os.chdir(project)

    with stockade.Sandbox() as box:
        print(box.run("echo confined in $PWD", text=True, check=True).stdout, end="")

    with stockade.stage("Write a greeting", check="grep -q hello greeting.txt") as work:
        outcome = work.turn(model_loop)
        print(work.diff(), end="")
        work.apply()

    if not stockade.verify(outcome.receipt, key=outcome.public_key, tree=project):
        raise SystemExit("the receipt does not match the project")
    print(f"{outcome.outcome}, and verified {outcome.receipt}")
