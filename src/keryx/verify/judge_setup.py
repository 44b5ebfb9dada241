"""The findings of a setup or a build that failed, on the base or on the result."""

from collections.abc import Iterator

from keryx.verify.findings import Finding
from keryx.verify.judge_run import refusal_finding
from keryx.verify.run import CheckRun
from keryx.verify.run_cache import SuiteRun


def setup_findings(before: SuiteRun, after: SuiteRun) -> Iterator[Finding]:
    """Yield the findings of a failed setup.

    A failure that a refused connection may have caused is not the work's, and on the base it proves nothing.
    """
    harmless = set() if before.failed_setup else {each.destination for each in before.refused}
    causes = [each for each in (after if after.failed_setup else before).refused if each.destination not in harmless]
    if after.failed_setup:
        is_the_works = not (before.failed_setup or causes)
        yield Finding(
            kind="setup_failed" if is_the_works else "broken_environment",
            message=_failure(*after.failed_setup) + (", on the base too." if before.failed_setup else "."),
            effect="doubts",
            detail=after.failed_setup[1].output,
            correctable=is_the_works,
        )
    elif before.failed_setup and causes:
        yield Finding(
            kind="broken_environment",
            message=f"{_failure(*before.failed_setup)} on the base, so the result has nothing to be compared with.",
            effect="doubts",
            detail=before.failed_setup[1].output,
        )
    if refused := [*causes, *after.refused]:
        yield refusal_finding(refused, "In the setup", is_cause=bool(causes))


def _failure(command: str, run: CheckRun) -> str:
    return f"The setup step `{command}` {run.reason or f'exited with {run.exit_code}'}"
