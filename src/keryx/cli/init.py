"""`keryx init`: writing a project's keryx.toml. It needs no hub."""

import shlex
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from keryx.cli.output import EXIT_OF_VERDICT, Repeated, note
from keryx.cli.render import Row, finding_rows, show_heading, show_rows, word
from keryx.cli.verify import local_resources
from keryx.core.errors import InvalidInput
from keryx.core.files import write_atomically
from keryx.verify.commands import BaseTrial
from keryx.verify.compare import Comparison
from keryx.verify.findings import Finding
from keryx.verify.project.offers import OFFERS, Offer
from keryx.verify.project_settings import Draft, draft_settings


def init(
    folder: Path | None = None,
    /,
    *,
    checks: Annotated[Repeated, Parameter(name="--check")] = None,
    extras: Annotated[Repeated, Parameter(name="--with")] = None,
    dry_run: bool = False,
) -> int:
    """Find a project's tests, try them in the sandbox, and write keryx.toml. Keys that the file has are kept.

    Args:
        folder: The default is the current one.
        checks: The command that runs the tests, in place of the one that Keryx finds. Can be repeated.
        extras: Take an offer without being asked: `pre-commit` makes the project's hooks a check, and
            `examiner` has each goal tested by a second agent. Can be repeated.
        dry_run: Print the file, and write nothing.
    """
    resources, answers = local_resources(), _Answers(extras or (), folder)
    draft = draft_settings(resources, (folder or Path()).resolve(), checks or (), note, answers.is_wanted)
    for name in sorted(answers.unused):
        note(f"`--with {name}` adds nothing: the project does not use it, or keryx.toml has it already.")
    found = _problems(draft.trial, draft.added.get("known_failures", ()))
    found += (each for name, trial in draft.left_out.items() for each in _why_left_out(name, trial))
    problems = [Finding.model_validate(resources.redactor.json(each.model_dump())) for each in found]
    is_changed = bool(draft.added or draft.taken)
    if dry_run:
        print(draft.text, end="")
        for each in problems:
            note(each.message)
    else:
        if is_changed:
            write_atomically(
                draft.file, draft.text.encode(), draft.file.stat().st_mode if draft.file.exists() else 0o644
            )
        done = "wrote" if is_changed else "kept" if draft.file.exists() else "did not write"
        show_heading("not ready" if problems else "ready", f"{done} {draft.file}")
        step = _init_command(folder, draft.left_out) if problems else 'keryx run "GOAL"'
        show_rows([*_rows(draft), *finding_rows(problems), ("next", step)])
    return EXIT_OF_VERDICT["unproven"] if problems else 0


def _init_command(folder: Path | None, offers: Collection[str]) -> str:
    return shlex.join(["keryx", "init", *([str(folder)] if folder else [])]) + "".join(
        f" --with {each}" for each in offers
    )


class _Answers:
    """Decides on offers: by `--with`, or else by asking on a terminal."""

    def __init__(self, given: Collection[str], folder: Path | None) -> None:
        if unknown := sorted(set(given) - OFFERS.keys()):
            raise InvalidInput(f"--with takes {' or '.join(OFFERS)}, not {unknown[0]!r}")
        self._given, self._folder = given, folder
        self.unused = set(given)

    def is_wanted(self, name: str, offer: Offer) -> bool:
        self.unused.discard(name)
        if name in self._given:
            return True
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            note(f"{offer.question} For that, run: {_init_command(self._folder, [name])}")
            return False
        print(f"{offer.question} [{'y/N' if offer.costs_money else 'Y/n'}] ", end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline()  # empty after Ctrl-D
        return bool(answer) and answer.strip().lower() in ("y", "yes", *[""] * (not offer.costs_money))


def _why_left_out(name: str, trial: BaseTrial) -> list[Finding]:
    cause = "it does not pass as the project stands. Mend that, and ask for it again"
    message = f"{name} was left out of `checks`, since {cause}."
    if trial.blockers or trial.failed_setup or any(each.lack for each in trial.trials):
        return [*_problems(trial, ()), Finding(kind="check_failed", message=message, effect="doubts")]
    output = "\n".join(each.result.output for each in trial.trials)
    return [Finding(kind="check_failed", message=message, effect="doubts", detail=output)]


def _problems(trial: BaseTrial, known_failures: Collection[str]) -> list[Finding]:
    """List what would keep a task in this project from being verified."""
    if trial.blockers:
        return list(trial.blockers)
    if failed := trial.failed_setup:
        return [Finding(kind="setup_failed", message=f"`{failed[0]}` fails.", effect="doubts", detail=failed[1].output)]
    known = set(known_failures)
    failing = [
        each
        for each in trial.trials
        if not (each.passed_on_base or (each.result.failing and each.result.failing <= known))
    ]
    return [
        Finding(
            kind="check_failed",
            message=f"`{each.check.label}` fails: {each.lack.cause}."
            if each.lack
            else f"`{each.check.label}` fails. Only a task that mends that can be verified.",
            effect="doubts",
            detail=each.result.output,
        )
        for each in failing
    ]


def _rows(draft: Draft) -> list[Row]:
    rows: list[Row] = []
    for each in draft.trial.trials:
        tests = f": {Comparison.of(each.base, each.result).summary(()).describe()}" if each.result.tests else ""
        rows.append((word("passed" if each.result.green else "failed"), each.check.label + tests))
    rows += ((offer.key, offer.value) for offer in draft.taken.values() if not offer.check)
    return rows + [(key, "\n".join(values)) for key, values in draft.added.items() if key != "checks"]
