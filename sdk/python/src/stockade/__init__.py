"""Run a coding agent you do not trust, and get back a result you can.

    with stockade.Sandbox() as box:
        print(box.run("ls", text=True).stdout)

This package is a client of `stockade serve`, which makes every security decision.
`stockade.aio` has the same classes for asyncio.
"""

from . import aio
from ._calls import DEVNULL, PIPE, STDOUT
from ._config import Config, TaskConfig
from ._connection import binary
from ._errors import (
    Cancelled,
    Closed,
    CommandNotFound,
    DiskFull,
    FileError,
    Fix,
    NotExecutable,
    ProtocolError,
    Refused,
    StockadeError,
    TimedOut,
    TimeoutExpired,
    UsageError,
)
from ._path import Path
from ._process import Popen
from ._sandbox import Sandbox, Session
from ._types import (
    Answer,
    Applied,
    Branched,
    CompletedProcess,
    Diff,
    Ended,
    Event,
    HostAnswer,
    HostQuestion,
    Match,
    Merged,
    Outcome,
    Question,
    Reason,
    StagedWork,
    Stat,
    Verification,
)
from ._work import Work, apply, branch, diff, discard, list_staged, merge, patch, resume, stage, verify

__all__ = [
    "DEVNULL",
    "PIPE",
    "STDOUT",
    "Answer",
    "Applied",
    "Branched",
    "Cancelled",
    "Closed",
    "CommandNotFound",
    "CompletedProcess",
    "Config",
    "Diff",
    "DiskFull",
    "Ended",
    "Event",
    "FileError",
    "Fix",
    "HostAnswer",
    "HostQuestion",
    "Match",
    "Merged",
    "NotExecutable",
    "Outcome",
    "Path",
    "Popen",
    "ProtocolError",
    "Question",
    "Reason",
    "Refused",
    "Sandbox",
    "Session",
    "StagedWork",
    "Stat",
    "StockadeError",
    "TaskConfig",
    "TimedOut",
    "TimeoutExpired",
    "UsageError",
    "Verification",
    "Work",
    "aio",
    "apply",
    "binary",
    "branch",
    "diff",
    "discard",
    "list_staged",
    "merge",
    "patch",
    "resume",
    "stage",
    "verify",
]
