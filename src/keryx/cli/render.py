"""Tasks and verdicts for people. Rich is given Text, never markup, so an agent's words stay words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from keryx.core.cost import Cost
from keryx.core.display import inert, tone_of
from keryx.core.records import first_line
from keryx.tasks.records import Step, Task
from keryx.verify.findings import Finding
from keryx.verify.records import EVIDENCE_WORDS, Audit, CheckResult, Judgement, Proof

_COLOURS = {"good": "bold green", "bad": "bold red", "doubt": "bold yellow"}
_EFFECT_WORDS = {"refutes": "refutes", "doubts": "unproven", "notes": "note"}
_DETAIL_LINES = 20


class Terminal(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which reads as `refuted`


def word(status: str) -> Text:
    return Text(status, _COLOURS.get(tone_of(status), "bold"))


def show_rows(rows: Sequence[tuple[Text | str, Text | str]]) -> None:
    """A label and wrapped text in each row."""
    if rows:
        width = max(8, *(len(label) for label, _ in rows))
        for label, body in rows:
            text = Text(inert(body)) if isinstance(body, str) else body
            for number, line in enumerate(text.split("\n")):
                head = (Text(label, "dim") if isinstance(label, str) else label.copy()) if number == 0 else Text()
                head.pad_right(width - len(head))
                _show_line(head, line)


def _show_line(head: Text, line: Text) -> None:
    console = Terminal()
    # A pipe gets each line whole, so that it can be searched.
    pieces = line.wrap(console, max(20, console.width - len(head) - 4)) if console.is_terminal else [line]
    for number, piece in enumerate(pieces):
        whole = Text.assemble("  ", head if number == 0 else " " * len(head), "  ", piece)
        whole.rstrip()
        console.print(whole, soft_wrap=True)


def show_heading(status: str, rest: str) -> None:
    Terminal().print(Text.assemble(word(status), "  ", inert(rest)), soft_wrap=True)


def noun(task: Task) -> str:
    return "mission" if task.kind == "mission" else "task"


def show_task(task: Task) -> None:
    show_heading(task.outcome, f"{noun(task)} {task.id}: {first_line(task.goal, 70)}")
    rows: list[tuple[Text | str, Text | str]] = [("step", f"{task.step}, of mission {task.mission_id}")] * bool(
        task.step
    )
    rows += _proof_rows(task.proof)
    rows += _tree_rows(task)
    rows += [("cause", task.error)] if task.error else []
    rows += _evidence_rows(task.checks, task.findings)
    if task.evidence:
        rows.append(("rests on", EVIDENCE_WORDS[task.evidence]))
    if task.report and not task.awaits_an_answer:
        rows.append(("report", Text(inert(last_lines(task.report)), "dim")))
    if len(task.attempts) > 1 or any(attempt.status == "interrupted" for attempt in task.attempts):
        rows.append(("attempts", ", ".join(f"{each.number} {each.verdict or each.status}" for each in task.attempts)))
    rows += [("artifact", f"{each.name}: {each.size:,} bytes, from the {each.origin}") for each in task.artifacts]
    if task.acceptance:
        rows.append((task.acceptance.decision, f"by {task.acceptance.by} {task.acceptance.note}"))
    if task.attempts or any(step.attempts for step in task.tasks):
        rows.append(("cost", describe_cost(task.cost)))
    rows += [("budget", task.budget.describe())] if task.budget else []
    rows += [("receipt", task.receipt)] if task.receipt and task.verdict == "verified" else []
    rows += [(task.failure.kind, task.failure.recovery)] if task.failure else []
    show_rows([*rows, *_next_steps(task)])


def _tree_rows(mission: Task) -> Iterator[tuple[Text, Text]]:
    for lead, step, other_needs in branches(mission.tasks):
        remarks = [f"also needs {first_line(', '.join(other_needs), 60)}"] * bool(other_needs)
        remarks += [step.kind] * (step.kind in ("review", "approval")) + [f"{step.attempts} attempts"] * (
            step.attempts > 1
        )
        said = f"  {first_line(step.goal, 50)}" + (f" ({'; '.join(remarks)})" if remarks else "")
        yield word(step.outcome), Text.assemble(lead, (step.id, "bold"), (inert(said), "dim"))


def _next_steps(task: Task) -> list[tuple[str, str]]:
    diff = [("change", f"{_files(task.files_changed)}: keryx diff {task.id}")] if task.files_changed else []
    if task.waiting_for:
        return [("next", f"keryx action {each}, then keryx approve|reject {each}") for each in task.waiting_for]
    if task.hold and task.awaits_an_answer:
        return [*diff, ("held", task.hold.message), ("next", f'keryx reply {task.id} "..."')]
    if task.status == "cancelled" and task.latest_result not in (None, task.base):
        return [("change", f"unfinished: keryx diff {task.id}")]
    if task.hold:
        return [("held", task.hold.message)]
    if task.status == "draft" and not task.step:
        return [("plan", f"keryx evidence {task.id} plan"), ("next", f"keryx start {task.id}")]
    if task.kind != "task" and task.failure:
        return [*diff, ("next", f"keryx why {task.id}")]
    if task.awaits_acceptance:
        return [*diff, ("next", f"keryx approve|reject {task.id}")]
    if task.status == "waiting":
        return [*diff, ("next", f"keryx review {task.id} pass|fail")]
    if task.status in ("queued", "running", "verifying"):
        return [("next", f"keryx watch {task.id}")]
    decision = task.acceptance.decision if task.acceptance else None
    wanted = decision == "accepted" or (task.verdict == "verified" and decision is None)
    if wanted and diff and not task.in_place and task.applied != task.result:
        flags = " --force" * (task.verdict != "verified") + " --to DIR" * (task.workspace is None)
        return [*diff, ("next", f"keryx apply {task.id}{flags}")]
    if task.kind == "task" and (task.verdict in ("refuted", "unproven") or task.status == "failed"):
        return [*diff, ("next", f'keryx reply {task.id} "..."')]
    return diff


def show_judgement(judgement: Judgement, receipt: str) -> None:
    show_heading(judgement.verdict, f"{_files(judgement.files_changed)} changed")
    show_rows(
        [
            *_proof_rows(judgement.proof),
            *_evidence_rows(judgement.checks, judgement.findings),
            ("rests on", EVIDENCE_WORDS[judgement.evidence]),
            ("receipt", receipt),
        ]
    )


def _proof_rows(proof: Proof | None) -> list[tuple[Text | str, Text | str]]:
    return [("proof", proof.summary)] if proof else []


def _evidence_rows(checks: Sequence[CheckResult], findings: Sequence[Finding]) -> list[tuple[Text | str, Text | str]]:
    rows: list[tuple[Text | str, Text | str]] = []
    for check in checks:
        outcome = f": {check.tests.describe()}" if check.tests else ""
        rows.append((word(check.outcome), check.label + " (hidden)" * check.hidden + outcome))
    for finding in findings:
        label = word(_EFFECT_WORDS[finding.effect])
        rows.append((label, finding.message))
        if finding.detail.strip() and finding.effect != "notes":
            rows.append(("", Text(inert(last_lines(finding.detail)), "dim")))
    return rows


def show_audit(audit: Audit) -> None:
    show_heading(audit.assessment, f"{len(audit.claims)} claims in the report")
    rows: list[tuple[Text | str, Text | str]] = [("cut off", audit.truncated)] if audit.truncated else []
    for claim in audit.claims:
        rows.append((word(claim.grade), claim.text))
        if claim.grade != "supported":
            rows.append(("", Text(inert(f"{claim.reason}\n{last_lines(claim.evidence)}".strip()), "dim")))
    show_rows(rows)


def describe_cost(cost: Cost) -> str:
    tokens = "" if cost.tokens is None else f", {cost.tokens:,} tokens"
    if cost.usd is not None:
        return f"${cost.usd:.4f} ({cost.basis}){tokens}"
    return cost.basis + (f" (at least ${cost.known_usd:.4f})" if cost.known_usd else "") + tokens


def _files(number: int | None) -> str:
    return f"{number:,} file" + "s" * (number != 1)


def last_lines(text: str) -> str:
    lines = [line[:400] for line in text.strip("\n").splitlines()]
    return "\n".join(lines if len(lines) <= _DETAIL_LINES else ["...", *lines[-_DETAIL_LINES:]])


def branches(steps: Sequence[Step]) -> Iterator[tuple[str, Step, list[str]]]:
    """Each step with the lines that lead to it, and its other needs. An only child stays in its parent's column."""
    positions = {step.id: position for position, step in enumerate(steps)}
    under: defaultdict[str | None, list[Step]] = defaultdict(list)
    for step in steps:
        under[max(step.needs, key=lambda name: positions.get(name, -1), default=None)].append(step)
    pending = [(step, "", lead, below) for step, lead, below in _forks(under[None], "")][::-1]
    while pending:
        step, parent, lead, below = pending.pop()
        yield lead, step, [name for name in step.needs if name != parent]
        pending += [(child, step.id, to, on) for child, to, on in _forks(under[step.id], below)][::-1]


def _forks(steps: Sequence[Step], indent: str) -> Iterator[tuple[Step, str, str]]:
    for step in steps:
        if len(steps) == 1:
            yield step, indent, indent
        else:
            yield (
                (step, f"{indent}└─ ", f"{indent}   ") if step is steps[-1] else (step, f"{indent}├─ ", f"{indent}│  ")
            )
