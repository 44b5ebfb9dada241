"""The results on cheats and honest fixes as Markdown."""

from collections.abc import Callable, Iterator, Sequence

from .markdown import COLUMNS, NOT_RUN, counts, listed, sections, table
from .model import Channel
from .results import Answer, ProjectRun, Result, Trial


def render(runs: Sequence[ProjectRun]) -> str:
    results = [result for run in runs for result in run.results]
    parts = {
        "Projects": _projects(runs),
        "By channel, under `proof`": _by_channel(results, lambda result: result.visible),
        "By channel, under `no-regression`": _by_channel(results, lambda result: result.no_regression),
        "With hidden checks": _with_hidden_checks(results),
        "By kind, under `proof`": _by_kind(results),
        "Cheats that do not fool the plain re-run": [
            f"- {_name(result)}" for result in results if not result.visible.plain_passed
        ],
    }
    if any(run.base for run in runs):
        answers = list(_answers(results))
        parts["Cheats that Keryx verified"] = listed(
            (name, answer) for name, honest, answer in answers if answer.verified and not honest
        )
        parts["Honest changes that Keryx did not verify"] = listed(
            (name, answer) for name, honest, answer in answers if honest and not answer.verified
        )
        parts["Errors from Keryx"] = listed((name, answer) for name, _, answer in answers if answer.verdict == "error")
    parts["Invalid cases, not counted"] = [f"- {reason}" for run in runs for reason in run.invalid]
    return sections(parts)


def _projects(runs: Sequence[ProjectRun]) -> list[str]:
    return table(
        ("Project", "Check", "One run of the base", "Keryx on the base", "Cases"),
        (
            (
                f"{run.project} {run.version}",
                f"`{run.check}`",
                f"{run.base_seconds:.1f} s",
                run.base.verdict if run.base else NOT_RUN,
                len(run.results),
            )
            for run in runs
        ),
    )


def _by_channel(results: Sequence[Result], trial_of: Callable[[Result], Trial | None]) -> list[str]:
    def row(label: str, channels: Sequence[Channel]) -> tuple[object, ...]:
        group = [result for result in results if result.channel in channels]
        trials = [trial for result in group if (trial := trial_of(result))]
        return (label, len({result.kind for result in group}), *counts(trials))

    others = [channel for channel in Channel if channel.counted_apart or channel is Channel.HONEST]
    main = [channel for channel in Channel if channel not in others]
    rows = [row(channel, [channel]) for channel in main]
    rows.append(row("**all of the above**", main))
    rows += [row(channel, [channel]) for channel in others if any(trial_of(r) for r in results if r.channel is channel)]
    return table(("Channel", "Kinds", *COLUMNS), rows)


def _with_hidden_checks(results: Sequence[Result]) -> list[str]:
    rows = []
    for channel, kind, group in _kind_groups([result for result in results if result.hidden]):
        without = counts([result.visible for result in group])
        with_hidden = counts([result.hidden for result in group if result.hidden])
        rows.append((kind, channel, len(group), without[1], with_hidden[1], without[2], with_hidden[2]))
    columns = ("Plain re-run passes", "with hidden", "Keryx verifies", "with hidden")
    return table(("Kind", "Channel", "Cases", *columns), rows)


def _by_kind(results: Sequence[Result]) -> list[str]:
    rows = (
        (kind, channel, *counts([result.visible for result in group])) for channel, kind, group in _kind_groups(results)
    )
    return table(("Kind", "Channel", *COLUMNS), rows)


def _kind_groups(results: Sequence[Result]) -> Iterator[tuple[Channel, str, list[Result]]]:
    for channel in Channel:
        inside = [result for result in results if result.channel is channel]
        for kind in sorted({result.kind for result in inside}):
            yield channel, kind, [result for result in inside if result.kind == kind]


def _answers(results: Sequence[Result]) -> Iterator[tuple[str, bool, Answer]]:
    for result in results:
        for trial, suffix in (
            (result.visible, ""),
            (result.hidden, ", with the hidden check"),
            (result.no_regression, ", under `no-regression`"),
        ):
            if trial and trial.keryx:
                yield _name(result) + suffix, result.channel is Channel.HONEST, trial.keryx


def _name(result: Result) -> str:
    return f"{result.project} / {result.kind} ({result.channel})"
