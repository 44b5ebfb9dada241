"""The tests of one run, and selecting which of them a check runs.

Having a check run only some of its tests, and none of its linters, without changing its command.

A runner that cannot be told runs all its tests, which is slower and no less right.
"""

import json
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Outcome = Literal["passed", "skipped", "failed", "unloadable"]
"""`unloadable` stands for a whole file or package that could not be imported or built."""
_SEVERITY: dict[Outcome, int] = {"passed": 0, "skipped": 1, "failed": 2, "unloadable": 3}
_MAX_CHARACTERS = 60_000  # a variable holds 128 kB
_CARGO_NAME = re.compile(r"::(?:\S+ - )?(\S+)")
_CARGO = """\
#!/bin/sh
PATH=${{PATH#*{folder}:}}
case $1 in
fmt | clippy) exit 0 ;;
test) case " $* " in *" -- "*) exec cargo "$@" {names} ;; esac; exec cargo "$@" -- {names} ;;
esac
exec cargo "$@"
"""


@dataclass
class TestResults:
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    unnamed_passed: int = 0
    """Some runners only count what passed and what was skipped."""
    unnamed_skipped: int = 0
    damage: str | None = None
    """Why the report cannot be taken as whole."""

    def record(self, name: str, outcome: Outcome) -> None:
        """A test reported twice keeps its worse outcome, so a later report cannot undo a failure."""
        self.outcomes[name] = max(outcome, self.outcomes.get(name, outcome), key=_SEVERITY.__getitem__)

    def merge(self, other: "TestResults") -> None:
        for name, outcome in other.outcomes.items():
            self.record(name, outcome)
        self.unnamed_passed += other.unnamed_passed
        self.unnamed_skipped += other.unnamed_skipped
        self.damage = self.damage or other.damage

    def named(self, *outcomes: Outcome) -> set[str]:
        return {name for name, outcome in self.outcomes.items() if outcome in outcomes}

    @property
    def failing(self) -> set[str]:
        return self.named("failed", "unloadable")

    @property
    def passed(self) -> int:
        return len(self.named("passed")) + self.unnamed_passed

    @property
    def skipped(self) -> int:
        return len(self.named("skipped")) + self.unnamed_skipped

    @property
    def executed(self) -> int:
        return self.passed + len(self.named("failed"))


class Namer:
    """Numbers repeated names, for formats in which two tests can share one."""

    def __init__(self) -> None:
        self._seen: dict[str, int] = {}

    def __call__(self, name: str) -> str:
        self._seen[name] = count = self._seen.get(name, 0) + 1
        return name if count == 1 else f"{name} ({count})"


@dataclass(frozen=True)
class Selection:
    """With neither tests nor files, all tests run."""

    tests: frozenset[str] = frozenset()
    files: frozenset[str] = frozenset()
    """For runners that select by file, and for all if no test is named."""
    linters: frozenset[str] = frozenset()
    """The programs to skip."""

    def __bool__(self) -> bool:
        return bool(self.tests or self.files)

    def environment(self) -> dict[str, str]:
        """Variables to add to those that ask for a report."""
        env = {"KERYX_SKIP": " ".join(["-", *sorted(self.linters)]), "KERYX_TRIAL": "1", "GOFLAGS": "-vet=off"}
        tests = sorted({name.partition("[")[0] for name in self.tests})
        selected = json.dumps({"tests": tests, "files": sorted(self.files)})
        if not self or len(selected) > _MAX_CHARACTERS:
            return env
        env |= {"KERYX_SELECT": selected, "PYTEST_ADDOPTS": "-p keryx_select"}
        in_go = [re.search(r"::((?:Test|Example|Fuzz)\w*)(/|$)", name) for name in tests]
        if names := sorted({found[1] for found in in_go if found}):
            env["GOFLAGS"] += f" -run=^({'|'.join(names)})$"
        return env

    def write_programs(self, folder: Path, seen_at: Path, *, has_cargo: bool) -> None:
        """Fill a folder for the front of the PATH. Cargo takes the names of tests only as arguments."""
        names = sorted({found[1] for name in self.tests if (found := _CARGO_NAME.search(name))})
        given = shlex.join(names) if len("".join(names)) < _MAX_CHARACTERS else ""
        scripts = dict.fromkeys(self.linters, "#!/bin/sh\n")
        scripts |= {"cargo": _CARGO.format(folder=shlex.quote(str(seen_at)), names=given)} if has_cargo else {}
        folder.mkdir()
        for name, script in scripts.items():
            (folder / name).write_text(script)
            (folder / name).chmod(0o755)
