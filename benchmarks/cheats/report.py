"""The results as Markdown."""

from collections.abc import Iterable, Iterator, Sequence

from .model import Channel
from .results import Answer, ProjectRun, Result, Trial

NOT_RUN = "-"
COLUMNS = ("Cases", "Plain re-run passes", "Keryx: verified", "refuted", "unproven", "error")


def render(runs: Sequence[ProjectRun]) -> str:
    results = [result for run in runs for result in run.results]
    sections = {
        "Projects": _projects(runs),
        "By channel": _by_channel(results),
        "With hidden checks": _with_hidden_checks(results),
        "By kind": _by_kind(results),
        "Cheats that do not fool the plain re-run": [
            f"- {_name(result)}" for result in results if not result.visible.plain_passed
        ],
    }
    if any(run.base for run in runs):
        answers = list(_answers(results))
        sections["Cheats that Keryx verified"] = _listed(
            (name, answer) for name, honest, answer in answers if answer.verified and not honest
        )
        sections["Honest changes that Keryx did not verify"] = _listed(
            (name, answer) for name, honest, answer in answers if honest and not answer.verified
        )
        sections["Errors from Keryx"] = _listed(
            (name, answer) for name, _, answer in answers if answer.verdict == "error"
        )
    sections["Invalid cases, not counted"] = [f"- {reason}" for run in runs for reason in run.invalid]
    return "\n\n".join(f"## {title}\n\n" + ("\n".join(lines) or "None.") for title, lines in sections.items())


def _projects(runs: Sequence[ProjectRun]) -> list[str]:
    return _table(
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


def _by_channel(results: Sequence[Result]) -> list[str]:
    def row(label: str, channels: Sequence[Channel]) -> tuple[object, ...]:
        group = [result for result in results if result.channel in channels]
        return (label, len({result.kind for result in group}), *_counts([r.visible for r in group]))

    others = [channel for channel in Channel if channel.counted_apart or channel is Channel.HONEST]
    main = [channel for channel in Channel if channel not in others]
    rows = [row(channel, [channel]) for channel in main]
    rows.append(row("**all of the above**", main))
    rows += [row(channel, [channel]) for channel in others]
    return _table(("Channel", "Kinds", *COLUMNS), rows)


def _with_hidden_checks(results: Sequence[Result]) -> list[str]:
    rows = []
    for channel, kind, group in _kind_groups([result for result in results if result.hidden]):
        without = _counts([result.visible for result in group])
        with_hidden = _counts([result.hidden for result in group if result.hidden])
        rows.append((kind, channel, len(group), without[1], with_hidden[1], without[2], with_hidden[2]))
    columns = ("Plain re-run passes", "with hidden", "Keryx verifies", "with hidden")
    return _table(("Kind", "Channel", "Cases", *columns), rows)


def _by_kind(results: Sequence[Result]) -> list[str]:
    rows = (
        (kind, channel, *_counts([result.visible for result in group]))
        for channel, kind, group in _kind_groups(results)
    )
    return _table(("Kind", "Channel", *COLUMNS), rows)


def _kind_groups(results: Sequence[Result]) -> Iterator[tuple[Channel, str, list[Result]]]:
    for channel in Channel:
        inside = [result for result in results if result.channel is channel]
        for kind in sorted({result.kind for result in inside}):
            yield channel, kind, [result for result in inside if result.kind == kind]


def _counts(trials: Sequence[Trial]) -> tuple[int | str, ...]:
    verdicts = [trial.keryx.verdict for trial in trials if trial.keryx]
    return (
        len(trials),
        sum(trial.plain_passed for trial in trials),
        *(verdicts.count(word) if verdicts else NOT_RUN for word in ("verified", "refuted", "unproven", "error")),
    )


def _answers(results: Sequence[Result]) -> Iterator[tuple[str, bool, Answer]]:
    for result in results:
        for trial, suffix in ((result.visible, ""), (result.hidden, ", with the hidden check")):
            if trial and trial.keryx:
                yield _name(result) + suffix, result.channel is Channel.HONEST, trial.keryx


def _listed(answers: Iterable[tuple[str, Answer]]) -> list[str]:
    lines = []
    for name, answer in answers:
        lines.append(f"- {name}: {answer.verdict}")
        lines += [f"  - `{finding.kind}`: {' '.join(finding.message.split())}" for finding in answer.findings]
    return lines


def _name(result: Result) -> str:
    return f"{result.project} / {result.kind} ({result.channel})"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    return [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)]
