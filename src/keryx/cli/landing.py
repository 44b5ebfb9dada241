"""Commands that deliver a result: `keryx land` and `keryx apply`."""

from pathlib import Path

from keryx.cli.output import EXIT_STILL_GOING, AsJson, client, note, print_json
from keryx.cli.watch import Detach, Wait, exit_status, follow_all
from keryx.core.display import inert, title_of
from keryx.core.errors import InvalidInput
from keryx.landing.operations import TASK_LAND
from keryx.tasks.operations import TASK_APPLY
from keryx.tasks.records import Task

_JUDGING_SECONDS = 86_400


def land(
    *task_ids: str,
    onto: str | None = None,
    branch: str | None = None,
    pr: bool = False,
    with_exam: bool = False,
    detach: Detach = False,
    wait: Wait = None,
    as_json: AsJson = False,
) -> int:
    """Commit verified or accepted results, in order. Each is merged with the branch's tip, and judged again there.

    A conflict, or a failure that only the merge shows, goes back to that task's agent. Exits with 0 if all landed.

    Args:
        task_ids: The start of an id is enough.
        onto: The branch to land on. The default is the one that the task began on.
        branch: Commit to this branch instead. A new one starts from --onto.
        pr: Push a branch, and open or update its pull request.
        with_exam: Also commit the examiner's test files that passed.
    """
    if not task_ids:
        raise InvalidInput("name the tasks to land; `keryx tasks --verdict verified` lists some")
    tasks = list(
        client().call(TASK_LAND, task_ids=task_ids, onto=onto, branch=branch, pr=pr, with_exam=with_exam).tasks
    )
    try:
        tasks = (
            tasks
            if detach
            else follow_all([each.id for each in tasks], wait, as_json, {each.id: each for each in tasks})
        )
    except KeyboardInterrupt:
        note("\nThe landing continues. Follow it with `keryx watch`, or stop one with `keryx cancel ID`.")
        return EXIT_STILL_GOING
    if as_json:
        print_json(tasks)
    else:
        for task in tasks:
            _show(task)
    return 0 if detach else next(filter(None, map(exit_status, tasks)), 0)


def _show(task: Task) -> None:
    """Print a line for a task that landed, and all of any other."""
    if (landing := task.landing) and landing.status == "landed":
        where = f"{(landing.commit or '')[:12]} on {landing.branch}".lstrip()
        print(inert(f"landed  {task.id}  {where}: {title_of(task.goal)}"))
        if landing.pull_request:
            print(inert(f"        {landing.pull_request}"))
    else:
        from keryx.cli.render import show_task

        show_task(task)


def apply(task_id: str, /, *, force: bool = False, to: Path | None = None, as_json: AsJson = False) -> None:
    """Write a verified or accepted result into its workspace. If that has moved on, the merged tree is judged first.

    Args:
        force: Apply it unjudged, even if it is not verified or was rejected.
        to: Write to this folder instead, as a task with no workspace needs.
    """
    hub = client()
    hub.timeout = _JUDGING_SECONDS
    applied = hub.call(TASK_APPLY, task_id=task_id, force=force, to=to and str(to.resolve()))
    if as_json:
        print_json(applied)
    elif applied.paths:
        if applied.receipt:
            note(f"The folder had moved on, so the merged tree was judged first: keryx receipt show {applied.receipt}")
        print(inert("\n  ".join([f"Applied to {applied.workspace}:", *applied.paths])))
    else:
        print(inert(f"{applied.workspace} has this result already."))
