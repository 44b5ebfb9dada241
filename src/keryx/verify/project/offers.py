"""What `keryx init` adds to keryx.toml only if the user wants it. A new offer is a function, listed in OFFERS."""

from collections.abc import Callable
from dataclasses import dataclass

import tomlkit
from tomlkit.items import AoT, Array

from keryx.verify.harness.reach import CheckReach
from keryx.verify.project.hooks import hooks_check, hooks_config
from keryx.verify.project.layout import Project


@dataclass(frozen=True)
class Situation:
    project: Project
    folder: str
    """That of keryx.toml."""
    keys: set[str]
    """Those that the file has."""
    reaches: list[CheckReach]
    """Of the checks that it has, or is about to get."""


@dataclass(frozen=True)
class Offer:
    key: str
    value: str
    """For `checks`, one more command, which is written only if it passes. For another key, its value."""
    question: str
    comment: str
    """Stands above the key, if the file lacks that."""
    costs_money: bool = False
    """Then only a yes takes it."""

    @property
    def check(self) -> str | None:
        return self.value if self.key == "checks" else None

    def added_to(self, text: str) -> str:
        """Return the text of a keryx.toml with this in it, and all else as it was."""
        document = tomlkit.parse(text)
        if (old := document.get(self.key)) is None:
            line = tomlkit.dumps({self.key: [self.value] if self.check else self.value})
            return "\n".join(filter(None, [f"# {self.comment}\n{line}", text]))
        if isinstance(old, AoT):
            old.append({"run": self.value})
        elif isinstance(old, Array):
            old.append(self.value)
            old.multiline(multiline="\n" not in old.as_string())
        else:  # a single check
            del document[self.key]
            both = tomlkit.array()
            both.extend([old.unwrap(), self.value])
            return f"{self.key} = {both.multiline(True).as_string()}\n{tomlkit.dumps(document)}"
        return tomlkit.dumps(document)


def _pre_commit(situation: Situation) -> Offer | None:
    project, folder = situation.project, situation.folder
    if hooks_config(project, folder) is None or any(reach.runs_hooks for reach in situation.reaches):
        return None
    question = "Keryx commits without running git's hooks. Make this project's pre-commit hooks a check?"
    return Offer("checks", hooks_check(project, folder), question, "Every task's result must pass these.")


def _examiner(situation: Situation) -> Offer | None:
    if "examiner" in situation.keys or not any(reach.runs_tests for reach in situation.reaches):
        return None
    question = "An examiner writes hidden tests from each goal, for a second agent's bill. Have one for every task?"
    comment = "Writes hidden tests from each goal: a runner, or `default` for the task's own."
    return Offer("examiner", "default", question, comment, costs_money=True)


OFFERS: dict[str, Callable[[Situation], Offer | None]] = {"pre-commit": _pre_commit, "examiner": _examiner}
"""By the name that `--with` takes. Each returns None where it does not apply, or the project has it already."""
