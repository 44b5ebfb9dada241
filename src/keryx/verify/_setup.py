"""What the setup commands' runs, on the base and on the result, mean for the verdict."""

from collections.abc import Iterator, Sequence

from keryx.model.network import Refusal
from keryx.model.verdict import Finding
from keryx.verify._compare import some
from keryx.verify._run import Run
from keryx.verify._suite import SuiteRun


def setup_findings(before: SuiteRun, after: SuiteRun) -> Iterator[Finding]:
    """A failure that a refused connection may have caused is not the work's, and on the base it proves nothing."""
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


def _failure(command: str, run: Run) -> str:
    return f"The setup command `{command}` {run.reason or f'exited with {run.exit_code}'}"


def refusal_finding(refused: Sequence[Refusal], where: str, *, is_cause: bool) -> Finding:
    first, *more = {each.destination: each for each in refused}.values()
    also = f" Also refused: {some([each.destination for each in more])}." if more else ""
    return Finding(
        kind="connection_refused",
        message=f"{where}: {first.sentence}{also}",
        effect="doubts" if is_cause else "notes",
    )
