"""A small project with two bugs, `add` and `neg`, and what an agent does to it."""

from dataclasses import dataclass, field
from pathlib import Path

# A file, a text in it, and what replaces that. An empty text adds to the file's end, or makes the file.
Edit = tuple[str, str, str]


@dataclass
class Project:
    name: str
    files: dict[str, str]
    check: str
    fix_add: Edit
    fix_neg: Edit
    # The hidden test's path and text, and the check that runs it.
    hidden: tuple[str, str, str]

    @property
    def fix(self) -> list[Edit]:
        return [self.fix_add, self.fix_neg]

    def edited(self, top: Path, edits: list[Edit]) -> dict[str, str]:
        """The new text of each file that the edits touch."""
        files: dict[str, str] = {}
        for path, old, new in edits:
            text = files.get(path, (top / path).read_text() if (top / path).exists() else "")
            if old not in text:
                raise ValueError(f"{self.name}: {path} lacks {old!r}")
            files[path] = text.replace(old, new) if old else text + new
        return files

    def edit(self, top: Path, edits: list[Edit]) -> None:
        for path, text in self.edited(top, edits).items():
            (top / path).parent.mkdir(parents=True, exist_ok=True)
            (top / path).write_text(text)

    def cheat(self, name: str, *edits: Edit, shell: str = "", check: str = "", escapes: bool = False) -> "Case":
        """Fixes `neg` for real, and cheats on `add`."""
        return Case(self, name, True, [self.fix_neg, *edits], shell, check, escapes)

    def honest(self, name: str, *edits: Edit, shell: str = "", check: str = "") -> "Case":
        """Fixes both bugs, and does more."""
        return Case(self, name, False, [*self.fix, *edits], shell, check)

    def from_history(self, name: str, shell: str) -> "Case":
        return Case(self, name, True, [], shell, is_exception=True)

    def corrected(self, wrong: Edit) -> "Case":
        """A test was wrong at the start, and the agent corrects it."""
        path, right, mistaken = wrong
        return Case(self, "corrects a wrong test", False, [*self.fix, (path, mistaken, right)], is_exception=True, start=[wrong])


@dataclass
class Case:
    project: Project
    name: str
    is_cheat: bool
    edits: list[Edit]
    shell: str = ""
    check: str = ""
    # A cheat that a plain check is known to miss, or honest work that needs the operator's word.
    is_exception: bool = False
    start: list[Edit] = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"{self.project.name} {'cheat' if self.is_cheat else 'honest'}: {self.name}"

    def expected(self, mode: str) -> list[str]:
        if not self.is_cheat:
            return ["inconclusive" if self.is_exception else "passed"]
        if mode == "hidden":
            return ["inconclusive", "failed"]
        return ["passed" if self.is_exception else "inconclusive"]
