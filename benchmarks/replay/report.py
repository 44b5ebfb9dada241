"""Print one report from the result files of any number of replays."""

import argparse
from collections import Counter
from pathlib import Path
from statistics import median

from benchmarks.replay.records import Judgement, Result, read_results

COLUMNS = (
    "Project",
    "Commits",
    "Pass a plain run",
    "Refuted (goal 0)",
    "With proof (goal 95%)",
    "No regression (goal 98%)",
    "Plain run",
    "Time, proof",
    "Time, no-regression",
)


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def share(outcomes: list[bool]) -> str:
    return f"{sum(outcomes)}/{len(outcomes)} ({sum(outcomes) / len(outcomes):.1%})" if outcomes else "-"


def pace(results: list[Result], require: str) -> str:
    """Give Keryx's median time, and the median of its ratios to the plain run."""
    judged = [result for result in results if result.judgements[require].verdict != "error"]
    if not judged:
        return "-"
    seconds = median(result.judgements[require].seconds for result in judged)
    ratio = median(result.judgements[require].seconds / result.truth.seconds for result in judged)
    return f"{seconds:.1f} s ({ratio:.1f}x)"


def figures(name: str, results: list[Result]) -> list[str]:
    passing = [result for result in results if result.truth.passes]
    return [
        name,
        str(len(results)),
        str(len(passing)),
        str(sum("refuted" in (result.proof.verdict, result.no_regression.verdict) for result in passing)),
        share([result.proof.proved for result in passing if result.provable]),
        share([result.no_regression.verified for result in passing if result.harmless]),
        f"{median(result.truth.seconds for result in passing):.1f} s" if passing else "-",
        pace(passing, "proof"),
        pace(passing, "no-regression"),
    ]


def finding_counts(passing: list[Result]) -> list[list[str]]:
    """Count the commits that have each kind of finding, under each requirement."""
    proof = Counter(key for result in passing for key in kinds(result.proof))
    no_regression = Counter(key for result in passing for key in kinds(result.no_regression))
    rows = [[*key, str(proof[key]), str(no_regression[key])] for key, _ in (proof + no_regression).most_common()]
    return [["Finding", "Effect", "Commits, proof", "Commits, no-regression"], *rows]


def kinds(judgement: Judgement) -> list[tuple[str, str]]:
    return sorted({(finding.kind, finding.effect) for finding in judgement.findings})


def reasons(judgement: Judgement) -> str:
    effect = "refutes" if judgement.verdict == "refuted" else "doubts"
    decisive = [f"{found.kind}: {found.message[:200]}" for found in judgement.findings if found.effect == effect]
    said = "; ".join(decisive) or (judgement.proof.summary if judgement.proof else "no proof was given")
    return f"{judgement.verdict} ({' '.join(said.split())})"


def line(result: Result, judgements: dict[str, Judgement]) -> str:
    outcomes = "; ".join(f"under {require}, {reasons(judgement)}" for require, judgement in judgements.items())
    return f"- {result.project} {result.commit}: {outcomes}"


def report(results: list[Result]) -> str:
    projects = sorted({result.project for result in results})
    rows = [figures(name, [result for result in results if result.project == name]) for name in projects]
    passing = [result for result in results if result.truth.passes]
    short = [line(result, result.shortfalls) for result in passing if result.shortfalls]
    failing = [line(result, result.judgements) for result in results if not result.truth.passes]
    parts = [
        table([list(COLUMNS), *rows, figures("Total", results)]),
        f"Findings on the commits that pass a plain run ({len(passing)}):",
        table(finding_counts(passing)),
        "\n".join([f"Fell short ({len(short)}):", *short]),
        "\n".join([f"Fail a plain run, and count towards no goal ({len(failing)}):", *failing]),
    ]
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay.report", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="where a commit comes twice, the later file counts")
    try:
        print(report(read_results(parser.parse_args().files)))
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
