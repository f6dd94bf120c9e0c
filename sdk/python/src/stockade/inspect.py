"""Stockade as a sandbox of Inspect: `Task(..., sandbox="stockade")`."""

import errno
import json
import subprocess
from contextlib import AsyncExitStack
from typing import Any, Literal, Unpack, cast, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxEnvironmentSpec,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel

from . import aio
from ._config import Config
from ._connection import encode
from ._errors import CommandNotFound, FileError
from ._scratch import private_sandbox


class StockadeConfig(BaseModel, frozen=True):
    """Settings as JSON text, since Inspect hashes a config and writes it to its log. `spec` makes one."""

    settings: str


def spec(**config: Unpack[Config]) -> SandboxEnvironmentSpec:
    """A value for a task's or a sample's `sandbox`, with these settings. Inspect's log records them."""
    return SandboxEnvironmentSpec("stockade", StockadeConfig(settings=encode(config)))


@sandboxenv(name="stockade")
class StockadeEnvironment(SandboxEnvironment):
    """Each sample gets a sandbox on an empty folder, or on a private copy of `workspace`, which is thrown away afterwards."""

    def __init__(self, box: aio.Session) -> None:
        super().__init__()
        self.box = box
        self._cleanup = AsyncExitStack()
        self._user: list[str] | None = None

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        """A config that is text names a policy file."""
        settings: Config = {}
        if isinstance(config, StockadeConfig):
            settings = cast(Config, json.loads(config.settings))
        elif isinstance(config, str):
            settings = {"policy": config}
        elif config is not None:
            raise ValueError("give the stockade sandbox a policy file, or `stockade.inspect.spec(...)`")
        cleanup = AsyncExitStack()
        environment = cls(await cleanup.enter_async_context(private_sandbox(settings, keep=False)))
        environment._cleanup = cleanup
        return {"default": environment}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._cleanup.aclose()

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return StockadeConfig(**config)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        await self._require_own(user)
        if cmd[1:] == ["start-server"]:
            return await self._start_tools_server(cmd)
        keep = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        try:
            done = await self.box.run(cmd, text=True, input=input, cwd=cwd, env=env, timeout=timeout, keep=keep)
        except subprocess.TimeoutExpired as error:
            output = ((error.stdout or b"") + (error.stderr or b"")).decode(errors="replace")
            raise SandboxTimeoutError(f"Command timed out after {timeout} seconds", output, reason="command") from None
        except CommandNotFound as error:
            return ExecResult(False, error.code, "", str(error))
        status = done.returncode if done.returncode >= 0 else 128 - done.returncode
        return ExecResult(status == 0, status, done.stdout, done.stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        await self._require_own(user)
        await self.box.path(file).write_bytes(contents.encode() if isinstance(contents, str) else contents)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...
    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...
    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        await self._require_own(user)
        try:
            data = await self.box.path(file).read_bytes(most=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        except FileError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
            # Inspect words a file's error from these two.
            error.strerror, error.filename = str(error), file
            raise
        return data.decode() if text else data

    async def _start_tools_server(self, cmd: list[str]) -> ExecResult[str]:
        """Tools such as `bash_session` need Inspect's daemon, which lives only as long as the command that started it."""
        holder = await self.box.popen(["sh", "-c", '"$@" >/dev/null 2>&1; echo $?; exec sleep infinity', "sh", *cmd])
        status = int(await holder.stdout.readline())
        return ExecResult(status == 0, status, "", f"it exited with {status}" if status else "")

    async def _require_own(self, user: str | None) -> None:
        if user is None:
            return
        self._user = self._user or (await self.box.run("id -u; id -un", text=True)).stdout.split()
        if user not in self._user:
            raise SandboxUserUnsupportedError(f"a Stockade sandbox has one user, and it is not {user!r}")
