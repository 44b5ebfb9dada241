"""Prints tasks, verdicts and actions for people. Rich gets Text, never markup, so an agent's words stay text."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from keryx.core.cost import Cost
from keryx.core.display import inert, parameter_text, time_left, tone_of, visible
from keryx.core.records import first_line
from keryx.tasks.records import Landing, Step, Task
from keryx.verify.findings import Finding, count, some
from keryx.verify.records import EVIDENCE_WORDS, CheckResult, Judgement, Proof, RequirementResult

if TYPE_CHECKING:  # `keryx verify` prints no action, and need not load them
    from keryx.actions.records import Action
    from keryx.tasks.views.operations import Inbox

Row = tuple[Text | str, Text | str]
_COLOURS = {"good": "bold green", "bad": "bold red", "doubt": "bold yellow"}
_EFFECT_WORDS = {"refutes": "refutes", "doubts": "unproven", "notes": "note"}
_REQUIREMENT_WORDS = {"test": "met", "review": "met", "none": "unproven", "failed": "not met", "struck": "struck"}
_DETAIL_LINES = 20


class Terminal(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which reads as `refuted`


def word(status: str) -> Text:
    return Text(status, _COLOURS.get(tone_of(status), "bold"))


def show_rows(rows: Sequence[Row]) -> None:
    """Print a label and wrapped text on each row."""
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


def _noun(task: Task) -> str:
    return "mission" if task.kind == "mission" else "task"


def show_task(task: Task) -> None:
    if task.is_an_answer and task.has_own_agent and not task.acceptance:
        return _show_answer(task)
    show_heading(task.outcome, f"{_noun(task)} {task.id}: {first_line(task.goal, 70)}")
    rows: list[Row] = [("step", f"{task.step}, of mission {task.mission_id}")] * bool(task.step)
    rows += _proof_rows(task.proof)
    rows += _tree_rows(task)
    rows += [("cause", task.error)] if task.error else []
    rows += _evidence_rows(task.checks, task.requirements, task.findings)
    if task.evidence:
        rows.append(("rests on", EVIDENCE_WORDS[task.evidence]))
    if task.report and not task.awaits_an_answer:
        rows.append(("report", Text(inert(_last_lines(task.report) if task.files_changed else task.report), "dim")))
        rows += _unchecked_rows(task.unchecked_sentences)
    if len(task.attempts) > 1 or any(attempt.status == "interrupted" for attempt in task.attempts):
        rows.append(("attempts", ", ".join(f"{each.number} {each.verdict or each.status}" for each in task.attempts)))
    rows += [("artifact", f"{each.name}: {each.size:,} bytes, from the {each.origin}") for each in task.artifacts]
    if task.acceptance:
        rows.append((task.acceptance.decision, f"by {task.acceptance.by} {task.acceptance.note}"))
    if task.attempts or any(step.attempts for step in task.tasks):
        rows.append(("cost", _describe_cost(task.cost)))
    if task.exam:
        cost = f": {_describe_cost(task.exam.cost)}" if task.exam.cost else f" is {task.exam.status}"
        rows.append(("examiner", f"{task.exam.examiner}{cost}; keryx evidence {task.id} exam"))
    rows += [("budget", task.budget.describe())] if task.budget else []
    rows += [("receipt", task.receipt)] if task.receipt and task.verdict == "verified" else []
    rows += _landing_rows(task.landing) if task.landing else []
    rows += [("applied", task.workspace or "to a folder")] * (task.delivered == "applied")
    rows += [(task.failure.kind, task.failure.recovery)] if task.failure else []
    return show_rows([*rows, *_next_steps(task)])


def _landing_rows(landing: Landing) -> list[Row]:
    label = {"landed": "landed", "stopped": "not landed"}.get(landing.status, "landing")
    details = [Text(inert(_last_lines(each.detail)), "dim") for each in landing.findings[:1] if each.detail.strip()]
    return [(word(label), landing.message), *(("", each) for each in (*details, landing.pull_request) if each)]


def _show_answer(task: Task) -> None:
    show_heading("answered", f"task {task.id}: {first_line(task.goal, 70)}")
    print(f"\n{inert(task.report or '')}\n")
    notes = finding_rows([each for each in task.findings if each.effect == "notes"])
    unchecked = (
        "No file changed, and no check was given. These are the agent's own words, so the verdict is `unproven`."
    )
    show_rows([("note", unchecked), *notes, ("cost", _describe_cost(task.cost))])


def _tree_rows(mission: Task) -> Iterator[tuple[Text, Text]]:
    for lead, step, other_needs in _branches(mission.tasks):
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
    if task.examines:
        return [("for", f"keryx task {task.examines[0]}")]
    if task.kind != "task" and task.failure:
        return [*diff, ("next", f"keryx why {task.id}")]
    if task.awaits_acceptance:
        return [*diff, ("next", f"keryx approve|reject {task.id}")]
    if task.status == "waiting":
        return [*diff, ("next", f"keryx review {task.id} pass|fail")]
    if task.status in ("queued", "running", "verifying"):
        return [("next", f"keryx watch {task.id}")]
    if task.is_wanted and (task.delivered or task.landing):
        return diff
    if task.is_wanted and diff and not task.in_place:
        apply = f"keryx apply {task.id}" + " --to DIR" * (task.workspace is None)
        return [*diff, ("next", f"keryx land {task.id}, or {apply}" if task.branch and not task.step else apply)]
    if (wrong := _to_strike(task)) and not task.step:
        return [
            *diff,
            ("next", f'keryx reply {task.id} "...", or if the exam is wrong: keryx recheck {task.id} {wrong}'),
        ]
    if task.to_approve and not task.step:
        return [
            *diff,
            (
                "next",
                f'keryx recheck {task.id} --approve, which shows the changed tests, or keryx reply {task.id} "..."',
            ),
        ]
    if task.kind == "task" and (task.verdict in ("refuted", "unproven") or task.status == "failed"):
        return [*diff, ("next", f'keryx reply {task.id} "..."')]
    return diff


def _to_strike(task: Task) -> str:
    """Return the flags that would take out of the exam what stands against the result."""
    kinds = {each.kind for each in task.findings}
    if task.verdict != "unproven" or "exam_not_run" in kinds:
        return ""
    names = ["all"] * ("examiner_failed" in kinds)
    for number, each in enumerate(task.requirements, 1):
        if each.by == "examiner" and each.evidence == "none":
            names.append(str(number))
        names += [test.name for test in each.tests if test.outcome == "failed" and each.evidence == "failed"]
    return " ".join(f"--strike {shlex.quote(name)}" for name in list(dict.fromkeys(names))[:5])


def show_judgement(judgement: Judgement, receipt: str) -> None:
    show_heading(judgement.verdict, f"{_files(judgement.files_changed)} changed")
    show_rows(
        [
            *_proof_rows(judgement.proof),
            *_evidence_rows(judgement.checks, judgement.requirements, judgement.findings),
            ("rests on", EVIDENCE_WORDS[judgement.evidence]),
            *_unchecked_rows(judgement.unchecked_sentences),
            ("receipt", receipt),
        ]
    )


def _proof_rows(proof: Proof | None) -> list[Row]:
    return [("proof", proof.summary)] if proof else []


def _unchecked_rows(sentences: int) -> list[Row]:
    return [("unchecked", f"{count(sentences, 'sentence')} of the report")] if sentences else []


def _evidence_rows(
    checks: Sequence[CheckResult], requirements: Sequence[RequirementResult], findings: Sequence[Finding]
) -> list[Row]:
    rows: list[Row] = []
    for check in checks:
        outcome = f": {check.tests.describe()}" if check.tests else ""
        rows.append((word(check.outcome), check.label + " (hidden)" * check.hidden + outcome))
    for number, each in enumerate(requirements, 1):
        tests = some((test.name for test in each.tests if test.outcome != "struck"), 3)
        behind = {"review": "the review", "none": "nothing", "struck": "struck out"}.get(each.evidence, tests)
        label = word(_REQUIREMENT_WORDS[each.evidence])
        rows.append((label, Text.assemble(inert(f"{number}. {each.text}"), (inert(f"  ({behind})"), "dim"))))
    return rows + finding_rows(
        [each for each in findings if not (requirements and each.kind == "requirement_unchecked")]
    )


def finding_rows(findings: Sequence[Finding]) -> list[Row]:
    rows: list[Row] = []
    for finding in findings:
        label = word(_EFFECT_WORDS[finding.effect])
        rows.append((label, finding.message))
        if finding.detail.strip() and finding.effect != "notes":
            rows.append(("", Text(inert(_last_lines(finding.detail)), "dim")))
    return rows


def _describe_cost(cost: Cost) -> str:
    tokens = "" if cost.tokens is None else f", {cost.tokens:,} tokens"
    if cost.usd is not None:
        return f"${cost.usd:.4f} ({cost.basis}){tokens}"
    return cost.basis + (f" (at least ${cost.known_usd:.4f})" if cost.known_usd else "") + tokens


def _files(number: int | None) -> str:
    return f"{number:,} file" + "s" * (number != 1)


def _last_lines(text: str) -> str:
    lines = [line[:400] for line in text.strip("\n").splitlines()]
    return "\n".join(lines if len(lines) <= _DETAIL_LINES else ["...", *lines[-_DETAIL_LINES:]])


def _branches(steps: Sequence[Step]) -> Iterator[tuple[str, Step, list[str]]]:
    """Yield each step with its tree lines and its other needs. An only child stays in its parent's column."""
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


def show_action(action: Action) -> None:
    """Print an action with its whole arguments, and with every invisible character spelt out."""
    show_heading(action.status, f"action {action.id}: {_one_line(action.action.name)}")
    # Continuation lines are marked, so that a parameter cannot imitate one of Keryx's own rows.
    rows: list[Row] = [
        ("with", Text(_marked(f"{_one_line(name)} = {visible(parameter_text(value))}"), "bold"))
        for name, value in action.action.parameters.items()
    ]
    if action.proposed is not None:
        rows.append(("was", _one_line(parameter_text(action.proposed))))
    rows.append(("from", action.authenticated_principal + f" in {action.project}" * (action.project != "default")))
    if action.context:
        rows.append(("context", Text(_marked(visible(action.context)), "dim")))
    rows += [("reason", _one_line(reason)) for reason in action.reasons]
    rows += [("snapshot", f"keryx diff {action.snapshot_of} --result {action.snapshot}")] if action.snapshot else []
    if action.result:
        code = "" if action.result.code is None else f"status {action.result.code}"
        settled = f"settled by {action.result.settled_by}" if action.result.settled_by else ""
        rows += [("result", text) for text in (code, settled, _last_lines(action.result.output)) if text]
    show_rows([*rows, *_next_steps_for_action(action)])


def _next_steps_for_action(action: Action) -> list[tuple[str, str]]:
    if action.status == "unknown":
        return [("next", f"keryx settle {action.id} succeeded|failed")]
    if action.status != "waiting" or action.expires_at is None:
        return []
    so_far = ", ".join(sorted(action.approvers)) or "nobody"
    needs = [("needs", f"{action.approvals_needed} people; so far {so_far}")] if action.approvals_needed > 1 else []
    return [*needs, ("next", f"keryx approve|reject {action.id}   ({time_left(action.expires_at)} left)")]


def show_inbox(inbox: Inbox) -> None:
    for action in sorted(inbox.actions, key=lambda each: each.expires_at or each.created_at):
        show_action(action)
        print()
    for action in inbox.failed_actions:
        show_action(action)
        show_rows([("next", f"keryx dismiss {action.id} takes it out of the inbox")])
        print()
    for task in reversed(inbox.tasks):
        show_heading(task.verdict or task.status, f"{_noun(task)} {task.id}: {first_line(task.goal, 70)}")
        show_rows(_subject_of(task) + _asked_of_you(task))
        print()
    shown = len(inbox.actions) + len(inbox.failed_actions) + len(inbox.tasks)
    if more := inbox.total_actions + inbox.total_failed_actions + inbox.total_tasks - shown:
        print(f"And {more:,} more, which are less urgent: use --limit.")
    if not shown:
        print("Nothing needs you.")


def _subject_of(task: Task) -> list[tuple[str, str]]:
    rows = [("step", f"{task.step}, of mission {task.mission_id}")] * bool(task.step)
    if task.kind == "approval":
        rows.append(("question", task.goal))
    if task.kind == "mission":
        steps = [f"{step.id} ({step.outcome})" for step in task.tasks]
        steps += [f"and {more:,} more"] if (more := task.total_steps - len(steps)) else []
        rows += [("workspace", task.workspace or "none"), ("steps", ", ".join(steps) or "none yet")]
        rows += [("check", f"{check.label} ({check.outcome})") for check in task.checks]
    return rows


def _asked_of_you(task: Task) -> list[tuple[str, str]]:
    if task.landing and task.has_stopped_landing:
        return [
            ("landing", task.landing.message),
            ("next", f"keryx land {task.id} tries again, and keryx dismiss {task.id} takes it out of the inbox"),
        ]
    if task.hold:
        return [("held", task.hold.message), *[("next", f'keryx reply {task.id} "..."')] * task.awaits_an_answer]
    if task.failure:
        return [
            (task.failure.kind, task.failure.cause),
            ("remedy", task.failure.recovery),
            ("next", f"keryx task {task.id} shows it, and keryx reject {task.id} takes it out of the inbox"),
        ]
    return [
        ("needs", "your review" if task.awaits_review else "your acceptance"),
        ("change", f"keryx diff {task.id}"),
        ("next", f"keryx approve|reject {task.id}"),
    ]


def show_actions(actions: Sequence[Action]) -> None:
    table = Table("id", "status", "asked", "by", "action", box=None, pad_edge=False, header_style="dim")
    for column in table.columns[:3]:
        column.no_wrap = True
    for each in actions:
        asked = each.created_at.astimezone().strftime("%b %d %H:%M")
        table.add_row(
            each.id, word(each.status), asked, Text(each.authenticated_principal), Text(_one_line(each.action.name))
        )
    Terminal().print(table)


def _one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n")


def _marked(text: str) -> str:
    return text.replace("\n", "\n| ")
