"""Commands that work on the hub's tasks."""

from pathlib import Path
from typing import Any, Literal

from keryx.cli.output import AsJson, client, deciding_client, print_json
from keryx.cli.task_file import Repeated, combine, hide_own_file, placed_in
from keryx.cli.watch import STUCK_SECONDS, Detach, Wait, follow_or_detach, follow_to_the_end, show
from keryx.core.display import inert
from keryx.core.errors import InvalidInput
from keryx.missions.operations import TASK_PREVIEW
from keryx.tasks.operations import TASK_ACCEPT, TASK_APPLY, TASK_CANCEL, TASK_GET, TASK_REPLY, TASK_REVIEW, TASK_RUN
from keryx.tasks.views.operations import EVENTS_READ
from keryx.verify.requirements import Require


def run(
    goal: str | None = None,
    /,
    *,
    file: Path | None = None,
    workspace: Path | None = None,
    no_workspace: bool = False,
    check: Repeated = None,
    require: Require | None = None,
    setup: Repeated = None,
    may_change: Repeated = None,
    known_failure: Repeated = None,
    hidden_file: Repeated = None,
    runner: str | None = None,
    model: str | None = None,
    profile: str | None = None,
    satellite: str | None = None,
    label: Repeated = None,
    max_attempts: int | None = None,
    timeout: float | None = None,
    in_place: bool = False,
    read_only: bool = False,
    never_ask: bool = False,
    network: bool = False,
    toolset: Repeated = None,
    recall: bool = False,
    final_approval: bool = False,
    budget_usd: float | None = None,
    budget_tokens: int | None = None,
    budget_minutes: float | None = None,
    dry_run: bool = False,
    idempotency_key: str | None = None,
    detach: Detach = False,
    wait: Wait = None,
    as_json: AsJson = False,
) -> int:
    """Hand a goal to an agent, and wait for the verdict.

    Args:
        goal: What to do. Put `--` before a goal that starts with a hyphen.
        file: A task or mission file: YAML, TOML or JSON.
        workspace: The folder to work on. The default is the current one.
        no_workspace: Start from an empty folder.
        check: A command that must pass on the result. Can be repeated.
        require: `proof`, the default, needs a test or check that fails without the work. `no-regression` needs only
            that nothing broke.
        setup: A command to run before the checks, with network. Can be repeated.
        may_change: A glob of existing tests or test configuration that the agent may alter.
        known_failure: A test that fails already and may go on failing.
        hidden_file: A glob of files that only hidden checks see.
        runner: A runner from config.toml. The default is its `default_runner`, else the agent that is installed.
        model: The model to use, as the agent names it.
        profile: A Hermes profile.
        satellite: Run there and nowhere else. `hub` is the hub's own machine.
        label: Run on a satellite with this label. Can be repeated.
        max_attempts: How many turns the agent gets. The default is 3.
        timeout: Seconds for each attempt.
        in_place: Let the agent write in the folder itself.
        read_only: Let the agent change no file.
        never_ask: Let the agent run all its commands unasked, a push too. It needs the sandbox.
        network: Give the checks the network.
        toolset: A toolset that Hermes may use, such as `file`. It then has only those named. Can be repeated.
        recall: Hand the agent what the project's knowledge has on the goal.
        final_approval: Put the result in the inbox until a person accepts or rejects it.
        budget_usd: Stop, and wait for a person, when this many dollars are spent.
        budget_tokens: The same for tokens.
        budget_minutes: The same for minutes of attempts.
        dry_run: Only show the order, placement, gates, budget and risks.
        idempotency_key: A repeat with the same key gives the same task.
    """
    if goal is None and file is None:
        raise InvalidInput("give a goal, or --file")
    if no_workspace and workspace:
        raise InvalidInput("give --workspace or --no-workspace, not both")
    limits = {"usd": budget_usd, "tokens": budget_tokens, "minutes": budget_minutes}
    flags = {
        "goal": goal,
        "workspace": workspace and str(workspace.resolve()),
        "checks": check,
        "require": require,
        "setup": setup,
        "may_change": may_change,
        "known_failures": known_failure,
        "hidden_files": hidden_file,
        "runner": runner,
        "model": model,
        "profile": profile,
        "satellite": satellite,
        "labels": label,
        "max_attempts": max_attempts,
        "timeout_seconds": timeout,
        "in_place": in_place or None,
        "recall": recall or None,
        "read_only": read_only or None,
        "never_ask": never_ask or None,
        "network": network or None,
        "toolsets": toolset,
        "final_approval": final_approval or None,
        "budget": {name: limit for name, limit in limits.items() if limit is not None} or None,
    }
    spec = combine(file, flags)
    if no_workspace or "workspace" not in spec.model_fields_set:
        spec = spec.changed(workspace=None if no_workspace else str(Path.cwd()))
    request = hide_own_file(spec, file).model_dump(mode="json", exclude_defaults=True)
    with placed_in(file):
        if dry_run:
            return _preview(request, as_json)
        submitted = client().call(TASK_RUN, **request, wait_seconds=0, idempotency_key=idempotency_key)
    return follow_or_detach(submitted, detach, wait, as_json)


def _preview(request: dict[str, Any], as_json: bool) -> int:
    preview = client().call(TASK_PREVIEW, **request)
    if as_json:
        print_json(preview)
    else:
        from keryx.cli.render_missions import show_preview

        show_preview(preview)
    return 0


def task(task_id: str, /, *, timeline: bool = False, as_json: AsJson = False) -> None:
    """Show a task as it stands, and a mission's tree. The start of its id is enough, and MISSION:STEP names a step.

    Args:
        timeline: Replay what happened from the journal instead.
    """
    if not timeline:
        return show(client().call(TASK_GET, task_id=task_id), as_json)
    pages = [client().call(EVENTS_READ, mission_id=task_id, limit=500)]
    while pages[-1].more:
        pages.append(client().call(EVENTS_READ, mission_id=task_id, after=pages[-1].cursor, limit=500))
    events = [event for page in pages for event in page.events]
    if as_json:
        return print_json([event.model_dump(mode="json") for event in events])
    from keryx.cli.render_missions import show_timeline

    return show_timeline(events)


def watch(task_id: str, /, *, wait: Wait = None, stuck_after: float = STUCK_SECONDS, as_json: AsJson = False) -> int:
    """Follow a task to its end, through restarts of the hub, and exit with its verdict's status.

    Args:
        stuck_after: Say that it is stuck after this many seconds with no sign of work.
    """
    return follow_to_the_end(task_id, wait, as_json, stuck_after=stuck_after)


def reply(task_id: str, text: str, /, *, detach: Detach = False, wait: Wait = None, as_json: AsJson = False) -> int:
    """Answer or steer a task's agent, in the same conversation. A running one gets it at its next step."""
    queued = client().call(TASK_REPLY, task_id=task_id, message=text, wait_seconds=0)
    return follow_or_detach(queued, detach, wait, as_json, is_new=False)


def cancel(task_id: str, /, *, as_json: AsJson = False) -> None:
    """Stop a task for good, with every process that it started."""
    show(client().call(TASK_CANCEL, task_id=task_id), as_json)


def apply(task_id: str, /, *, force: bool = False, to: Path | None = None, as_json: AsJson = False) -> None:
    """Write a verified result into its workspace. Nothing is written if any file conflicts.

    Args:
        force: Apply a result that is not verified, or that was rejected.
        to: Write to this folder instead, as a task with no workspace needs.
    """
    applied = client().call(TASK_APPLY, task_id=task_id, force=force, to=to and str(to.resolve()))
    if as_json:
        print_json(applied)
    elif applied.paths:
        print(inert("\n  ".join([f"Applied to {applied.workspace}:", *applied.paths])))
    else:
        print(inert(f"{applied.workspace} has this result already."))


def accept(task_id: str, /, *, reject: bool = False, note: str = "", as_json: AsJson = False) -> None:
    """Record that you accept a result. Its verdict stays as it is.

    Args:
        reject: Record that you do not.
        note: Why.
    """
    decision = "rejected" if reject else "accepted"
    show(deciding_client().call(TASK_ACCEPT, task_id=task_id, decision=decision, note=note), as_json)


def review(
    task_id: str, opinion: Literal["pass", "fail"], /, *, reason: str = "", wait: Wait = None, as_json: AsJson = False
) -> int:
    """Give the review that a waiting task asks of a person.

    Args:
        reason: Why. After `fail`, it goes to the agent.
    """
    waiting = client().call(TASK_GET, task_id=task_id)
    queued = deciding_client().call(
        TASK_REVIEW, task_id=waiting.id, opinion=opinion, reason=reason, result=waiting.result or "-"
    )
    return follow_to_the_end(queued.id, wait, as_json, since=queued)
