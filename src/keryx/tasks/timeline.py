"""Events of missions and recovery in words. The event alone is enough, so a timeline replays from the journal."""

from keryx.core.events import Event

_WORDS = {
    "mission.started": "started, with {steps} steps",
    "mission.conflict": "a merge conflict: {step} is to resolve it",
    "mission.concluding": "no step is left to run",
    "mission.replanning": "replanning",
    "mission.plan_refused": "  the plan cannot be used, and goes back",
    "mission.drafted": "drafted, with {steps} steps",
    "task.paused": "paused by {principal}",
    "task.unpaused": "resumed by {principal}",
    "reply.sent": "  {principal} sent the agent a reply",
    "reply.read": "  the agent has read the reply",
    "task.retried": "retried by {principal}",
    "task.rechecked": "checking the same result again, for {principal}",
    "task.landed": "  it is on {branch}",
    "exam.started": "  {examiner} writes an exam meanwhile",
    "exam.awaited": "  waiting for the examiner",
    "exam.sent_back": "  the exam has faults, and goes back",
    "task.budgeted": "{principal} changed the budget",
    "task.deferred": "  waits {seconds} s ({reason})",
    "attempt.failed": "  the attempt failed",
    "attempt.placed": "  on {place}: {why}",
    "task.moved": "{left} is out of reach, so a new conversation begins on {to}",
    "runner.probed": "probing the rested runner {runner}",
    "recovery.shadowed": "shadow mode: would {would}",
    "step.pending": "{step}: waits for what it needs",
    "step.stopped": "{step}: stopped ({outcome})",
    "step.done": "{step}: {outcome}",
}


def describe_event(event: Event) -> str:
    """Describe an event in one line, or return an empty text if it is not worth one."""
    data = event.data
    match event.kind, data.get("status"), data.get("outcome"):
        case "step.active", "running", _:
            return f"{data['step']}: " + (f"attempt {data['attempt']}" if data["attempt"] else "acting")
        case "step.held", _, _ if data["action"]:
            return f"{data['step']}: needs a person: keryx action {data['action']}"
        case "step.held", _, outcome:
            return f"{data['step']}: {outcome}: keryx why {data['task']}"
        case "step.done", _, "unproven" | "refuted":
            return f"{data['step']}: {data['outcome']}, and accepted by {event.principal}"
        case "mission.continued", _, _ if "added" in data:
            return f"the replan adds {data['added']} steps"
    return _WORDS.get(event.kind, "").format(**data, principal=event.principal)
