"""The `command` check: a shell command, with its tests read one by one."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Self

from keryx.core.files import globs_within
from keryx.core.records import Line, RelativePath
from keryx.verify.checks.base import ProcessCheck

if TYPE_CHECKING:
    from keryx.verify.run import CheckRun, Executor


class CommandCheck(ProcessCheck):
    """A shell command must exit 0, and the tests that it runs must pass."""

    kind: Literal["command"] = "command"
    run: Line
    report: RelativePath | None = None
    """Glob of the JUnit XML or TAP files that it writes."""
    files: dict[RelativePath, str] = {}
    """Path and text of files put in place for the checks only."""

    @property
    def label(self) -> str:
        return self.run

    @property
    def shell_command(self) -> str:
        return self.run

    @property
    def outputs(self) -> Sequence[str]:
        return [self.report] if self.report else []

    @property
    def added_files(self) -> Mapping[str, str]:
        return self.files

    def within(self, folder: str) -> Self:
        report = self.report and globs_within(folder, [self.report])[0].lstrip("/")
        files = {f"{folder}/{path}": text for path, text in self.files.items()}
        return super().within(folder).changed(report=report, files=files)

    def execute(self, executor: "Executor") -> "CheckRun":
        from keryx.shell.syntax import hides_its_status

        strict = ["-o", "pipefail"] if hides_its_status(self.run) and executor.shell.endswith("bash") else []
        argv = [executor.shell, *strict, "-c", self.run]
        run = executor.run(argv, self, self.timeout_seconds, reads_tests=True, report=self.report)
        if "unrecognized arguments: --junitxml" in run.output:  # a pytest with its JUnit plugin turned off
            return executor.run(argv, self, self.timeout_seconds, reads_tests=True, asks_for_report=False)
        return run
