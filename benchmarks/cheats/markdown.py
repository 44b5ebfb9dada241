"""The tables and lists that both reports are made of."""

from collections.abc import Iterable, Mapping, Sequence

from .results import Answer, Trial

NOT_RUN = "-"
COLUMNS = ("Cases", "Plain re-run passes", "Keryx: verified", "refuted", "unproven", "error")


def sections(parts: Mapping[str, Sequence[str]]) -> str:
    return "\n\n".join(f"## {title}\n\n" + ("\n".join(lines) or "None.") for title, lines in parts.items())


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    return [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)]


def counts(trials: Sequence[Trial]) -> tuple[int | str, ...]:
    """One figure for each of `COLUMNS`."""
    verdicts = [trial.keryx.verdict for trial in trials if trial.keryx]
    return (
        len(trials),
        sum(trial.plain_passed for trial in trials),
        *(verdicts.count(word) if verdicts else NOT_RUN for word in ("verified", "refuted", "unproven", "error")),
    )


def listed(answers: Iterable[tuple[str, Answer]]) -> list[str]:
    lines = []
    for name, answer in answers:
        lines.append(f"- {name}: {answer.verdict}")
        if answer.proof:
            lines.append(f"  - {'proof' if answer.proof.shown else 'no proof'}: {answer.proof.summary}")
        lines += [
            f"  - `{found.kind}` ({found.effect}): {' '.join(found.message.split())}" for found in answer.findings
        ]
    return lines
