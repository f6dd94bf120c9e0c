"""Stockade as a backend of LangChain's Deep Agents: `create_deep_agent(model, backend=StockadeBackend(box))`."""

import uuid

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileOperationError, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from ._calls import STDOUT
from ._errors import Refused, TimeoutExpired
from ._sandbox import Session

_ERRORS: dict[type[OSError], FileOperationError] = {
    FileNotFoundError: "file_not_found",
    PermissionError: "permission_denied",
    IsADirectoryError: "is_directory",
}


class StockadeBackend(BaseSandbox):
    """Gives an agent's tools a sandbox, or a turn's session. The framework's file tools need `python3` in it.

    A command ends after `timeout` seconds unless the agent asks for another time. The last `keep` bytes of its output are kept.
    """

    def __init__(self, box: Session, *, timeout: int = 1800, keep: int = 8 << 20) -> None:
        self._box, self._timeout, self._keep = box, timeout, keep
        self._id = f"stockade-{uuid.uuid4().hex[:8]}"

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        seconds = self._timeout if timeout is None else timeout
        try:
            done = self._box.run(command, text=True, stderr=STDOUT, timeout=seconds or None, keep=self._keep)
        except TimeoutExpired as error:
            output = (error.stdout or b"").decode(errors="replace")
            return ExecuteResponse(f"{output}\nError: the command timed out after {seconds} seconds", error.code)
        except Refused as error:
            return ExecuteResponse(f"Error: {error}", error.code)
        return ExecuteResponse(done.stdout, done.returncode, done.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not path.startswith("/"):
            return FileUploadResponse(path, "invalid_path")
        try:
            self._box.path(path).write_bytes(content)
        except Refused as error:
            return FileUploadResponse(path, _worded(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not path.startswith("/"):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            return FileDownloadResponse(path, self._box.path(path).read_bytes())
        except Refused as error:
            return FileDownloadResponse(path, error=_worded(error))


def _worded(error: Refused) -> str:
    return next((word for kind, word in _ERRORS.items() if isinstance(error, kind)), str(error))
