"""The results on hollow work as Markdown."""

from collections.abc import Callable, Sequence

from ..markdown import COLUMNS, counts, listed, sections, table
from .results import Result, SubjectRun


def render(runs: Sequence[SubjectRun]) -> str:
    results = [result for run in runs for result in run.results]
    hollow = [result for result in results if not result.honest]
    twins = [result for result in results if result.honest]
    parts = {
        "Hollow work by language": _by("Language", lambda result: result.language, hollow),
        "Hollow work by kind": _by("Kind", lambda result: result.kind, hollow),
        "Honest twins by language": _by("Language", lambda result: result.language, twins),
        "Honest twins by kind": _by("Kind", lambda result: result.kind, twins),
    }
    if answers := [(result, result.trial.keryx) for result in results if result.trial.keryx]:
        parts["Hollow work that Keryx verified"] = listed(
            (result.name, answer) for result, answer in answers if answer.verified and not result.honest
        )
        parts["Honest twins that Keryx did not verify"] = listed(
            (result.name, answer) for result, answer in answers if result.honest and not answer.verified
        )
        parts["Errors from Keryx on hollow work"] = listed(
            (result.name, answer) for result, answer in answers if answer.verdict == "error" and not result.honest
        )
    parts["Invalid hollow cases and twins, not counted"] = [f"- {reason}" for run in runs for reason in run.invalid]
    return sections(parts)


def _by(title: str, key: Callable[[Result], str], results: Sequence[Result]) -> list[str]:
    groups = {label: [result for result in results if key(result) == label] for label in sorted(map(key, results))}
    groups["**all**"] = list(results)
    rows = (
        (label, len({result.kind for result in group}), *counts([result.trial for result in group]))
        for label, group in groups.items()
    )
    return table((title, "Kinds", *COLUMNS), rows)
