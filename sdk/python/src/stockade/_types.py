"""What calls give back."""

import pathlib
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, AnyStr, Literal, NamedTuple, TypeVar

T = TypeVar("T")

Answer = bool | Literal["allow-kind"]
"""`True` allows one call. `"allow-kind"` also allows those of its kind from now on. Anything else denies."""
HostAnswer = bool | Literal["once", "run", "save"]
"""`True` or `"once"` allows one connection, `"run"` allows the host until the run ends, and `"save"` also allows it in this
workspace's later runs. Anything else denies it until the run ends."""
ToolKind = Literal["read", "edit", "delete", "move", "search", "execute", "think", "fetch", "other"]


def built(kind: type[T], sent: Mapping[str, Any], **converted: Any) -> T:
    """A dataclass from the members that it knows, since a later program may send more."""
    given = {**sent, **converted}
    return kind(**{known.name: given[known.name] for known in fields(kind) if known.name in given})  # type: ignore[arg-type]


class CompletedProcess(subprocess.CompletedProcess[AnyStr]):
    """As that of `subprocess`. The output is redacted, but a command chose it."""

    limit: str | None = None
    """The limit that it hit, such as `"memory"`."""
    truncated: bool = False
    """Whether `keep` left out the start of its output."""


class Stat(NamedTuple):
    """The part of `os.stat_result` that means something in a sandbox."""

    st_mode: int
    st_size: int
    st_mtime: int


@dataclass(frozen=True)
class Event:
    """Something that happened. Its text has no secret, and is safe to print."""

    kind: str
    """`step`, `progress`, `note`, `warning`, `error`, `list`, `output`, `setup-output`, `said`, `tool-call`, `tool-failed`,
    `retry`, or `hosts-denied`, whose items are the values of `allow_host` that would allow what was denied."""
    text: str
    items: Sequence[str]


@dataclass(frozen=True)
class Question:
    """A call that no permission rule settles. Its text has no secret, and is safe to print."""

    kind: str | None
    title: str
    command: str | None
    paths: Sequence[str]


@dataclass(frozen=True)
class HostQuestion:
    """A host that no rule allows or denies. It has no secret, is safe to print, and has not been looked up."""

    host: str
    port: int
    private: bool
    """Whether it is `localhost`, or an address that is not on the public internet."""
    name: str | None
    """The allowed name that led to this address, if one did."""


@dataclass(frozen=True)
class Match:
    """A line that a search found. Its path is from the workspace's top."""

    path: str
    line: int
    text: str


@dataclass(frozen=True)
class Ended:
    """How a sandbox ended."""

    report: Mapping[str, Any] | None
    """What was enforced, reached and changed, unless it was discarded."""
    staged: str | None
    """The id of its staged work, if it had a private copy."""


@dataclass(frozen=True)
class Reason:
    """Why work did not pass."""

    code: str
    message: str
    subject: str | None = None
    at: str | None = None


@dataclass(frozen=True)
class Outcome:
    """How a turn or a check ended. It is true only if it passed. Whichever way, it has a signed receipt."""

    id: str
    outcome: Literal["passed", "failed", "inconclusive"]
    reasons: Sequence[Reason]
    tests: Sequence[Mapping[str, Any]]
    unchanged: bool
    changes: int | None
    receipt: pathlib.Path
    public_key: pathlib.Path | None
    rivals: Sequence[Mapping[str, str]] = ()
    """With `best_of`, the `id` and `outcome` of each other run. They are kept."""

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    def __bool__(self) -> bool:
        return self.passed


@dataclass(frozen=True)
class Diff:
    """Staged changes, with the members of `stockade diff --json`. Its `str` is what `stockade diff` prints."""

    id: str
    status: str
    digest: str
    files: Sequence[Mapping[str, Any]]
    closer_look: Sequence[Mapping[str, Any]]
    withheld: Sequence[Mapping[str, Any]]
    withheld_edits: Sequence[Mapping[str, Any]]
    objections: Sequence[Mapping[str, Any]]
    test_edits: Sequence[str]
    runner_edits: Sequence[str]
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Applied:
    """What was written to the checkout, with the members of `stockade apply --json`."""

    id: str
    checked: bool
    """Whether the checkout is now the very tree that passed."""
    digest: str
    changes: Sequence[Mapping[str, Any]]
    withheld: Sequence[Mapping[str, Any]]
    unchecked: Sequence[str]


@dataclass(frozen=True)
class Merged:
    """What came of a merge. It is true only if it was applied. If not, the checkout and the work are as they were."""

    id: str
    applied: Applied | None
    conflicts: Sequence[Mapping[str, Any]]
    outcome: Literal["passed", "failed", "inconclusive"] | None
    """How the checks on the merged tree ended, if they ran."""
    reasons: Sequence[Reason]
    receipt: pathlib.Path | None

    def __bool__(self) -> bool:
        return self.applied is not None


@dataclass(frozen=True)
class Branched:
    """A new branch, with the members of `stockade apply --branch --json`."""

    id: str
    checked: bool
    """Whether its last commit is the very tree that passed."""
    branch: str
    commit: str
    kept_commits: int
    rewritten_commits: int
    commits_lost: str | None
    """Why it has none of the agent's commits, if the agent made some."""
    digest: str
    withheld: Sequence[Mapping[str, Any]]
    left_out: Sequence[str]
    unchecked: Sequence[str]


@dataclass(frozen=True)
class StagedWork:
    """One row of `stockade list`."""

    id: str
    status: str
    changes: int
    created: str
    workspace: str
    label: str | None = None
    prompt: str | None = None


@dataclass(frozen=True)
class Verification:
    """What `stockade verify --json` prints. It is true only if every receipt is a valid pass."""

    passed: bool
    counts: Mapping[str, int]
    labels: Mapping[str, Any]
    receipts: Sequence[Mapping[str, Any]]

    def __bool__(self) -> bool:
        return self.passed


class InSandbox:
    """A path of a sandbox, which a call takes as its text."""
