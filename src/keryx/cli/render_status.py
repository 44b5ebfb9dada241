"""Prints previews, health, timelines and satellites for people."""

from collections.abc import Iterable

from rich.text import Text

from keryx.cli.render import Row, show_heading, show_rows, word
from keryx.core.display import inert
from keryx.core.events import Event
from keryx.missions.operations import Preview
from keryx.satellites.operations import Fleet, SatelliteRow
from keryx.tasks.operations import Health
from keryx.tasks.state import Placement
from keryx.tasks.timeline import describe_event


def show_preview(preview: Preview) -> None:
    show_heading("dry run", f"{preview.goal} (in {preview.workspace or 'an empty folder'})")
    rows: list[Row] = []
    for step in preview.steps:
        by_whom = {"task": f"by {step.runner} on ", "review": f"review by {step.runner} on "}.get(step.kind, "")
        details = {
            "needs": ", ".join(step.needs),
            "checks": "; ".join(step.checks) if step.kind in ("task", "action") else "",
            "gate": step.gate,
            "undone by": step.compensation,
            "budget": step.budget.describe() if step.budget else "",
        }
        rows.append((f"wave {step.wave}", Text.assemble((step.id, "bold"), inert(f"  {by_whom}{step.placement}"))))
        rows += [("", f"  {name}: {text}") for name, text in details.items() if text]
    rows += [("then", f"check the merged result: {'; '.join(preview.checks)}")] if preview.checks else []
    rows += [("finally", "a person accepts or rejects the result")] if preview.final_approval else []
    rows += [("at once", f"up to {preview.max_parallel} steps")] if len(preview.steps) > 1 else []
    rows.append(("budget", preview.budget.describe() if preview.budget else "none"))
    rows += [("project", f"a budget of {preview.project_budget.describe()}")] if preview.project_budget else []
    show_rows([*rows, *((word("risk"), risk.message) for risk in preview.risks)])


def show_health(health: Health, heading: str, own_id: str | None = None) -> None:
    show_heading(health.health, heading or f"{len(health.reasons)} to look at")
    rows: list[Row] = []
    for reason in health.reasons:
        subject = "" if reason.task_id in (None, own_id) else f"{reason.step or 'task'} ({reason.task_id}): "
        rows.append(
            (
                Text(reason.kind or "note", word(reason.health).style),
                subject + reason.message,
            )
        )
    show_rows(rows)


def show_timeline(events: Iterable[Event]) -> None:
    """Print a task's history from its events. A step gets its name from the event that added it."""
    names: dict[str | None, str] = {}
    for event in events:
        if event.kind == "task.submitted" and "step" in event.data:
            names[event.task_id] = f"{event.data['step']}: "
        elif line := _line(event, is_of_a_step=event.task_id in names):
            print(inert(f"{event.at.astimezone():%b %d %H:%M:%S}  {names.get(event.task_id, '')}{line.strip()}"))


def _line(event: Event, *, is_of_a_step: bool) -> str:
    noun, _, what = event.kind.partition(".")
    if noun == "action" and event.action_id:
        by = "" if event.principal.startswith("task:") else f" by {event.principal}"
        return "" if what in ("waiting", "running") else f"{event.data['action']} {what}{by}"
    if event.kind == "attempt.sent_back":
        return f"attempt {event.data['attempt']} is {event.data['verdict']}, and goes back"
    if event.kind == "attempt.interrupted":
        return f"attempt {event.data['attempt']} interrupted"
    if not is_of_a_step and event.kind == "attempt.started":
        return f"attempt {event.data['attempt']} by {event.data['runner']}"
    if not is_of_a_step and event.kind == "task.finished":
        return str(event.data["verdict"])
    if (
        not is_of_a_step
        and noun == "task"
        and what in ("submitted", "failed", "cancelled", "accepted", "rejected", "applied")
    ):
        return what if what == "failed" else f"{what} by {event.principal}"
    return describe_event(event)


def show_fleet(fleet: Fleet) -> None:
    several_projects = len({each.project for each in fleet.satellites}) > 1
    rows: list[Row] = []
    for each in fleet.satellites:
        health = Text(each.health, word("green" if each.health == "healthy" else "red").style)
        rows += [(health, _summary(each, several_projects)), *(("", f"  {line}") for line in _details(each))]
    show_rows([*rows, *([("waiting", f"{fleet.unplaced} for a place")] if fleet.unplaced else [])])
    if fleet.placement:
        print()
        show_heading("placement", f"of task {fleet.task_id}")
        show_placement(fleet.placement)


def show_placement(placement: Placement) -> None:
    chosen: Row = ("place", f"{placement.chosen}: {placement.reason}" if placement.chosen else placement.reason)
    show_rows([chosen, *(("passed over", f"{each.name}: {each.reason}") for each in placement.passed_over)])


def _summary(row: SatelliteRow, with_project: bool) -> str:
    name = f"{row.project}/{row.name}" if with_project else row.name
    if row.offer is None or row.seen_at is None:
        return f"{name}  {row.authority}, has never connected"
    since = f", last seen {row.seen_at.astimezone():%b %d %H:%M}" if row.health == "offline" else ""
    return f"{name}  {row.authority}, {row.running} of {row.offer.capacity} running{since}"


def _details(row: SatelliteRow) -> list[str]:
    if row.offer is None:
        return []
    runners = []
    for name, runner in row.offer.runners.items():
        notes = [*runner.profiles, *([] if runner.isolated else ["no sandbox"])]
        runners.append(f"{name} ({', '.join(notes)})" if notes else name)
    return [f"runners: {', '.join(runners)}", *([f"labels: {', '.join(row.offer.labels)}"] if row.offer.labels else [])]
