"""Confines the Claude Agent SDK's program: `ClaudeAgentOptions(cli_path=stockade.claude.cli_path())`."""

import atexit
import importlib.util
import json
import os
import shlex
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Unpack

from ._config import Config, StrPath
from ._connection import encode
from ._errors import CommandNotFound, StockadeError
from ._sandbox import Sandbox


def cli_path(*, claude: StrPath | None = None, **config: Unpack[Config]) -> Path:
    """A program that runs Claude Code in a sandbox with these settings, on the options' `cwd`. The API key stays outside.

    `claude` is the real program: by default the one that the SDK brings, or else the one on PATH.
    The launcher lasts until this process ends.
    """
    program = os.path.realpath(claude or _find_claude())
    tools = config.get("tool") or []
    tools = [tools] if isinstance(tools, str | os.PathLike) else list(tools)
    folder, owner = Path(tempfile.mkdtemp(prefix="stockade-")), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
    (folder / "config.json").write_text(encode({"provider": "claude", **config, "tool": [*tools, program]}), encoding="utf-8")
    # It starts in the workspace, so Python must import nothing from there.
    start = f"import sys; sys.path.insert(0, {str(Path(__file__).parent.parent)!r}); import {__name__} as it; it._launch()"
    words = [sys.executable, "-I", "-S", "-c", start, str(folder / "config.json"), program]
    launcher = folder / "claude"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n', encoding="utf-8")
    launcher.chmod(0o700)
    return launcher


def _find_claude() -> str:
    sdk = importlib.util.find_spec("claude_agent_sdk")
    bundled = sdk and sdk.origin and shutil.which(Path(sdk.origin).with_name("_bundled") / "claude")
    if found := bundled or shutil.which("claude"):
        return str(found)
    raise CommandNotFound("Claude Code is not installed; install claude-agent-sdk, or give `claude`")


def _launch() -> None:
    config, *command = sys.argv[1:]
    try:
        with Sandbox(**json.loads(Path(config).read_bytes())) as box, box.popen(command) as claude:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda number, _: threading.Thread(target=claude.send_signal, args=[number]).start())

            def feed() -> None:
                with suppress(OSError, StockadeError), claude.stdin:
                    while data := os.read(0, 1 << 16):
                        claude.stdin.write(data)

            threading.Thread(target=feed, daemon=True).start()
            errors = threading.Thread(target=_copy, args=[claude.stderr.read1, sys.stderr.buffer], daemon=True)
            errors.start()
            _copy(claude.stdout.read1, sys.stdout.buffer)
            errors.join()
            status = claude.wait()
    except StockadeError as error:
        print(f"stockade: error: {error}", file=sys.stderr)
        status = error.code
    sys.exit(status if status >= 0 else 128 - status)


def _copy(read: Callable[[], bytes], sink: BinaryIO) -> None:
    while data := read():
        sink.write(data)
        sink.flush()
