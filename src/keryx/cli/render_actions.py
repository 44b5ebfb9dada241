"""Actions for people. Arguments are shown whole, and with every hidden character spelt out."""

from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from keryx.actions.records import Action
from keryx.cli.render import Terminal, last_lines, noun, show_heading, show_rows, word
from keryx.core.display import parameter_text, time_left, visible
from keryx.core.records import first_line
from keryx.tasks.records import Task
from keryx.tasks.views.operations import Inbox


def show_action(action: Action) -> None:
    show_heading(action.status, f"action {action.id}: {_one_line(action.action.name)}")
    # Marked, so that a parameter cannot pass for one of the rows that Keryx writes.
    rows: list[tuple[Text | str, Text | str]] = [
        ("with", Text(_marked(f"{_one_line(name)} = {visible(parameter_text(value))}"), "bold"))
        for name, value in action.action.parameters.items()
    ]
    if action.proposed is not None:
        rows.append(("was", _one_line(parameter_text(action.proposed))))
    rows.append(("asker", action.authenticated_principal + f" in {action.project}" * (action.project != "default")))
    if action.context:
        rows.append(("it says", Text(_marked(visible(action.context)), "dim")))
    rows += [("reason", _one_line(reason)) for reason in action.reasons]
    rows += [("snapshot", f"{action.snapshot}: keryx diff {action.snapshot_of}")] if action.snapshot else []
    if action.result:
        code = "" if action.result.code is None else f"status {action.result.code}"
        settled = f"settled by {action.result.settled_by}" if action.result.settled_by else ""
        rows += [("result", text) for text in (code, settled, last_lines(action.result.output)) if text]
    show_rows([*rows, *_next_steps(action)])


def _next_steps(action: Action) -> list[tuple[str, str]]:
    if action.status == "unknown":
        return [("next", f"keryx settle {action.id} succeeded|failed")]
    if action.status != "waiting" or action.expires_at is None:
        return []
    so_far = ", ".join(sorted(action.approvers)) or "nobody"
    needs = [("needs", f"{action.approvals_needed} people; so far {so_far}")] if action.approvals_needed > 1 else []
    return [*needs, ("next", f"keryx approve|reject {action.id}   ({time_left(action.expires_at)} left)")]


def show_inbox(inbox: Inbox) -> None:
    for action in reversed(inbox.actions):
        show_action(action)
        print()
    if older := inbox.total_actions - len(inbox.actions):
        print(f"And {older:,} older actions: use --limit.\n")
    for task in reversed(inbox.tasks):
        show_heading(task.verdict or task.status, f"{noun(task)} {task.id}: {first_line(task.goal, 70)}")
        show_rows([("step", f"{task.step}, of mission {task.mission_id}")] * bool(task.step) + _asked_of_you(task))
        print()
    if not inbox.actions and not inbox.tasks:
        print("Nothing needs you.")


def _asked_of_you(task: Task) -> list[tuple[str, str]]:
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
