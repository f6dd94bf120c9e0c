"""Stockade as a sandbox of the OpenAI Agents SDK: `RunConfig(sandbox=SandboxRunConfig(client=StockadeSandboxClient()))`."""

import io
import uuid
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Literal, Unpack

from agents.sandbox.errors import (
    ExecTimeoutError,
    WorkspaceArchiveReadError,
    WorkspaceArchiveWriteError,
    WorkspaceReadNotFoundError,
)
from agents.sandbox.manifest import Manifest
from agents.sandbox.session import BaseSandboxSession, SandboxSession, SandboxSessionState
from agents.sandbox.session.sandbox_client import BaseSandboxClient
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.types import ExecResult, User

from . import aio
from ._config import Config
from ._errors import Refused, TimeoutExpired, UsageError
from ._scratch import private_sandbox

_KEEP = 8 << 20


class StockadeSessionState(SandboxSessionState):
    """What the framework saves of a session. It has no settings: those of the client that resumes it hold."""

    type: Literal["stockade"] = "stockade"


class StockadeSandboxSession(BaseSandboxSession):
    """The framework's session on a live sandbox. The manifest's root is the sandbox's workspace."""

    def __init__(self, box: aio.Session, state: StockadeSessionState, cleanup: AsyncExitStack) -> None:
        self.box, self.state = box, state
        self._cleanup: AsyncExitStack | None = cleanup
        self._variables: dict[str, str] | None = None

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        if self._variables is None:
            self._variables = await self.state.manifest.environment.resolve()
        root = self.state.manifest.root
        try:
            done = await self.box.run(command, cwd=root, env=self._variables, timeout=timeout, keep=_KEEP)
        except TimeoutExpired as error:
            raise ExecTimeoutError(command=command, timeout_s=timeout, cause=error) from error
        except Refused as error:
            return ExecResult(stdout=b"", stderr=str(error).encode(), exit_code=error.code)
        return ExecResult(stdout=done.stdout, stderr=done.stderr, exit_code=done.returncode)

    def _prepare_exec_command(self, *command: str | Path, shell: bool | list[str], user: str | User | None) -> list[str]:
        """A login shell would replace the sandbox's PATH, which has the toolchains."""
        _refuse(user)
        return super()._prepare_exec_command(*command, shell=["sh", "-c"] if shell is True else shell, user=None)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        _refuse(user)
        try:
            return io.BytesIO(await self.box.path(self.normalize_path(path)).read_bytes())
        except FileNotFoundError as error:
            raise WorkspaceReadNotFoundError(path=path, cause=error) from error
        except Refused as error:
            raise WorkspaceArchiveReadError(path=path, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        _refuse(user)
        content = data.read()
        try:
            target = self.box.path(self.normalize_path(path, for_write=True))
            await target.write_bytes(content.encode() if isinstance(content, str) else content)
        except Refused as error:
            raise WorkspaceArchiveWriteError(path=path, cause=error, message=str(error)) from error

    async def running(self) -> bool:
        return self._cleanup is not None

    async def persist_workspace(self) -> io.IOBase:
        root = self.state.manifest.root
        skipped = [f"--exclude=./{path}" for path in self._persist_workspace_skip_relpaths()]
        async with self.box.popen(["tar", "-c", "--no-wildcards", *skipped, "."], cwd=root) as tar:
            archive, complaint = await tar.communicate()
        if tar.returncode:
            raise WorkspaceArchiveReadError(path=Path(root), context={"stderr": complaint.decode(errors="replace")})
        return io.BytesIO(archive)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        """The archive is unpacked inside the sandbox, so it can write only what a command could."""
        root = self.state.manifest.root
        async with self.box.popen(["tar", "-x", "--no-same-owner"], cwd=root) as tar:
            _, complaint = await tar.communicate(data.read())
        if tar.returncode:
            raise WorkspaceArchiveWriteError(path=Path(root), context={"stderr": complaint.decode(errors="replace")})

    async def _shutdown_backend(self) -> None:
        cleanup, self._cleanup = self._cleanup, None
        if cleanup:
            await cleanup.aclose()


class StockadeSandboxClient(BaseSandboxClient[None]):
    """Gives each session a sandbox with these settings, on an empty folder that is thrown away.

    With `workspace`, it gets a private copy of that, which is kept for `stockade diff` and `stockade apply`.
    With `box`, such as a turn's session, it works there, and leaves that open.
    """

    backend_id = "stockade"
    supports_default_options = True

    def __init__(self, box: aio.Session | None = None, **config: Unpack[Config]) -> None:
        if box and config:
            raise UsageError("a sandbox that is open has its settings already; give `box` or settings")
        self._box, self._config = box, config

    async def create(
        self, *, snapshot: SnapshotSpec | SnapshotBase | None = None, manifest: Manifest | None = None, options: None = None
    ) -> SandboxSession:
        id, manifest = uuid.uuid4(), self._validate_manifest_for_create(manifest or Manifest())
        return await self.resume(
            StockadeSessionState(session_id=id, manifest=manifest, snapshot=resolve_snapshot(snapshot, str(id)))
        )

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        if not isinstance(state, StockadeSessionState):
            raise TypeError("that is the state of another kind of sandbox")
        if self._box and await state.snapshot.restorable(dependencies=self._resolve_dependencies()):
            raise UsageError("restoring a snapshot would empty the workspace of `box`; resume with a client that has none")
        cleanup = AsyncExitStack()
        box = self._box or await cleanup.enter_async_context(private_sandbox(self._config, keep=True))
        manifest = state.manifest.model_copy(update={"root": str(box.workspace)})
        state = state.model_copy(update={"manifest": manifest, "workspace_root_ready": False})
        return self._wrap_session(StockadeSandboxSession(box, state, cleanup))

    async def delete(self, session: SandboxSession) -> SandboxSession:
        await session._inner.shutdown()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, StockadeSessionState)


def _refuse(user: str | User | None) -> None:
    if user is not None:
        raise UsageError("a Stockade sandbox has one user; leave `user` and `run_as` out")
