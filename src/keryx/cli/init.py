"""`keryx init`: writing a project's keryx.toml. It needs no hub."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from keryx.cli.output import EXIT_OF_VERDICT, Repeated, note
from keryx.cli.render import Row, finding_rows, show_heading, show_rows, word
from keryx.cli.verify import local_resources
from keryx.core.files import write_atomically
from keryx.verify.compare import Comparison
from keryx.verify.findings import Finding
from keryx.verify.project_settings import Draft, draft_settings


def init(
    folder: Path | None = None,
    /,
    *,
    checks: Annotated[Repeated, Parameter(name="--check")] = None,
    dry_run: bool = False,
) -> int:
    """Find a project's tests, try them in the sandbox, and write keryx.toml. Keys that the file has are kept.

    Args:
        folder: The default is the current one.
        checks: The command that runs the tests, in place of the one that Keryx finds. Can be repeated.
        dry_run: Print the file, and write nothing.
    """
    resources = local_resources()
    draft = draft_settings(resources, (folder or Path()).resolve(), checks or (), note)
    problems = [Finding.model_validate(resources.redactor.json(each.model_dump())) for each in _problems(draft)]
    if dry_run:
        print(draft.text, end="")
        for each in problems:
            note(each.message)
    else:
        if draft.added:
            write_atomically(
                draft.file, draft.text.encode(), draft.file.stat().st_mode if draft.file.exists() else 0o644
            )
        show_heading("not ready" if problems else "ready", f"{'wrote' if draft.added else 'kept'} {draft.file}")
        show_rows([*_rows(draft), *finding_rows(problems), ("next", "keryx init" if problems else 'keryx run "GOAL"')])
    return EXIT_OF_VERDICT["unproven"] if problems else 0


def _problems(draft: Draft) -> list[Finding]:
    """List what would keep a task in this project from being verified."""
    if draft.trial.blockers:
        return draft.trial.blockers
    if failed := draft.trial.failed_setup:
        return [Finding(kind="setup_failed", message=f"`{failed[0]}` fails.", effect="doubts", detail=failed[1].output)]
    known = set(draft.added.get("known_failures", ()))
    failing = [
        each
        for each in draft.trial.trials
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
    return rows + [(key, "\n".join(values)) for key, values in draft.added.items() if key != "checks"]
