"""Telling whether a command fails because it lacks an ignored file that Keryx withheld.

A failing command runs once more with the withheld files in place, to see which it reads and whether they matter. The
real files meet only the base's code, with no network, under checks that the home's owner chose: anybody else could read
a secret off a command's passing or failing. Everywhere else, blank files stand in for them.
"""

import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PurePosixPath

from keryx.snapshots.ignored_files import files_below, has_secret_path
from keryx.snapshots.records import Base
from keryx.verify.blame import fail_alike
from keryx.verify.check_copies import CheckCopies, WithWithheld
from keryx.verify.findings import Finding, some
from keryx.verify.judge_run import CheckTrial
from keryx.verify.request import VerifyRequest
from keryx.verify.run_cache import SuiteRun

_MAX_FILES, _MAX_FILES_OF_A_FOLDER = 500, 50
_OUTPUT_OF_TOOLS = re.compile(
    r"(^|/)(\.(idea|vscode|cache|gradle|turbo)|htmlcov|coverage)/|\.(log|tsbuildinfo|swp)$|(^|/)\.(coverage|\w+cache)\b"
)
_FAILURES = ("tests_broken", "tests_failing", "tests_still_failing", "check_failed", "no_tests", "broken_environment")
_CURE = "list it under `share` in keryx.toml"


def withheld_files(base: Base, hidden: Collection[str]) -> list[str]:
    """Return the withheld files that a command could need, secrets and those nearest the top first."""
    workspace = Path(base.workspace or "/")
    paths = sorted(base.withheld, key=lambda path: (not has_secret_path(path), path.count("/")))
    files = (each for path in paths for each in itertools.islice(files_below(workspace, path), _MAX_FILES_OF_A_FOLDER))
    wanted = (each for each in files if each not in hidden and not _OUTPUT_OF_TOOLS.search(each))
    return list(itertools.islice(wanted, _MAX_FILES))


class WithheldFiles:
    """Adjusts the findings of one suite's runs where a withheld file explains a failure."""

    def __init__(self, copies: CheckCopies, request: VerifyRequest, files: Sequence[str]) -> None:
        self._copies, self._request, self._files = copies, request, files

    def explain_setup(self, before: SuiteRun, after: SuiteRun, findings: list[Finding]) -> list[Finding]:
        """Name the files that a failed setup wanted. One that failed on the base alone leaves nothing to compare."""
        failed = after.failed_setup or before.failed_setup
        if not (failed and self._files):
            return findings
        command, run = failed
        wanted = named_in(run.output, self._files)
        if before.failed_setup and not wanted:
            tree = self._request.result if after.failed_setup else self._request.base.tree
            wanted = self._copies.files_read(tree, None, self._files)
        if wanted and after.failed_setup:
            return with_the_cause(findings, wanted, is_blocked=before.failed_setup is not None)
        return [no_proof_without(command, wanted, hidden=False), *findings] if wanted else findings

    def explain_check(self, trial: CheckTrial, findings: list[Finding]) -> list[Finding]:
        """Name the files that a check wanted, on the result or on the base."""
        base, run = trial.base, trial.result
        if not self._files or run.limit or (run.green and trial.passed_on_base):
            return findings
        fails = not run.green and any(each.effect != "notes" for each in findings)
        is_old = not trial.passed_on_base and all(each.kind != "tests_broken" for each in findings)
        if fails and (named := named_in(run.output, self._files)):
            return with_the_cause(findings, named, is_blocked=is_old and not run.passing)
        tried = self._copies.on_base_with(trial.check, self._files) if base and is_old else None
        if wanted := self._wanted_on_the_base_alone(trial, tried):
            return [no_proof_without(trial.check.label, wanted, hidden=trial.check.hidden), *findings]
        if fails and base and tried:
            wanted = [] if fail_alike(base, tried.run, in_values=True) else tried.read
            if wanted and (tried.run.green or base.failing & run.failing & tried.run.passing):
                return with_the_cause(findings, wanted, is_blocked=True)
        # An agent in a task lacked those files too, so only work from elsewhere can newly depend on one.
        elif fails and (is_old or self._request.uncontrolled):
            wanted = self._copies.files_read(self._request.result, trial.check, self._files)
        if not wanted:
            return findings
        findings = with_the_cause(findings, wanted, is_blocked=False)
        is_stuck = tried is not None and base is not None and base.failing == run.failing  # the file is seen to matter
        return [
            each.changed(correctable=False) if is_stuck and each.kind == "file_withheld" else each for each in findings
        ]

    def _wanted_on_the_base_alone(self, trial: CheckTrial, tried: WithWithheld | None) -> list[str]:
        """Find the files whose absence made the base fail where the result passes."""
        base, run = trial.base, trial.result
        if not base or trial.passed_on_base or not (run.green or base.failing & run.passing):
            return []
        if tried is None:
            return named_in(base.output, set(self._files).difference(named_in(run.output, self._files)))
        return tried.read if tried.run.green or base.failing & run.passing & tried.run.passing else []


def named_in(output: str, paths: Iterable[str]) -> list[str]:
    """Return the paths that the output reports as missing, as a file or as a module."""
    missing = re.compile(r"(?i)no such file|not found|not exist|ENOENT|no module|cannot (find|open|import)|missing")
    lines = "\n".join(line for line in output.splitlines() if missing.search(line))
    names = {path: rf"(?<![\w.-]){re.escape(PurePosixPath(path).name)}(?![\w.-]*\w)" for path in paths}
    modules = {path: rf"""['"./]{re.escape(PurePosixPath(path).stem)}['"]""" for path in paths}
    is_code = re.compile(r"\.(py|[cm]?[jt]s|json)$").search
    return [
        path
        for path in names
        if re.search(names[path], lines) or (is_code(path) and "odule" in lines and re.search(modules[path], lines))
    ]


def with_the_cause(findings: Sequence[Finding], wanted: Sequence[str], *, is_blocked: bool) -> list[Finding]:
    """Turn a command's failures into doubts, and name the files and the cure in the first.

    `is_blocked` says that it gets nowhere without them, on the base too, so another attempt could not help.
    """
    fact = f"It {'needs' if is_blocked else 'looks for'} {some(wanted)}, which Keryx withheld."
    kind = "broken_environment" if is_blocked else "file_withheld"
    changed = [
        each.changed(kind=kind, effect="doubts", correctable=each.correctable and not is_blocked)
        if each.kind in _FAILURES
        else each
        for each in findings
    ]
    place, first = next((place, each) for place, each in enumerate(changed) if each.effect != "notes")
    correction = f"{first.correction or first.message} {fact} If that is the only cause, say so and stop."
    changed[place] = first.changed(message=f"{first.message} {fact} To lend it, {_CURE}.", correction=correction)
    return changed


def no_proof_without(label: str, wanted: Sequence[str], *, hidden: bool) -> Finding:
    """Return the finding for a command that failed on the base only because of what was withheld."""
    message = (
        f"`{label}` fails on the base without {some(wanted)}, which Keryx withheld, so its passing now does not "
        f"show that the goal was met. To lend it, {_CURE}."
    )
    return Finding(kind="file_withheld", message=message, effect="doubts", hidden=hidden)
