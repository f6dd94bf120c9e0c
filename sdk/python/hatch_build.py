"""Puts the `stockade` program in the wheel: the one that STOCKADE_BINARY names, or else a new release build."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def built(top: Path) -> str:
    """Builds the program, and gives its path."""
    if not (top / "Cargo.lock").exists():
        raise RuntimeError("build this from a whole clone of Stockade, or set STOCKADE_BINARY to a stockade program")
    command = ["cargo", "build", "--release", "--locked", "--bin", "stockade", "--message-format=json-render-diagnostics"]
    try:
        said = subprocess.run(command, cwd=top, check=True, stdout=subprocess.PIPE).stdout
    except FileNotFoundError:
        raise RuntimeError("install Rust 1.95 or later, or set STOCKADE_BINARY to a stockade program") from None
    return next(str(path) for line in reversed(said.splitlines()) if (path := json.loads(line).get("executable")))


class BundleProgram(BuildHookInterface):  # type: ignore[type-arg]
    """The wheel suits any Python, and one platform."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        top = Path(self.root).resolve().parent.parent
        program = Path(os.environ.get("STOCKADE_BINARY") or built(top)).resolve()
        if version == "editable":
            link = Path(self.root, "src/stockade/_stockade")
            link.unlink(missing_ok=True)
            link.symlink_to(program)
            return
        build_data["force_include"][str(program)] = "stockade/_stockade"
        for licence in top.glob("LICENSE-*"):
            build_data["extra_metadata"][str(licence)] = licence.name
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
