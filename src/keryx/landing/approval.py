"""Landing as an action through the gate, for whoever may not apply a result themselves."""

from keryx.access.queries import unrevoked_principal
from keryx.actions.declarations import DAY_SECONDS, Declaration
from keryx.actions.operations import ActionPropose, with_own_terms
from keryx.actions.proposals import propose_for
from keryx.actions.queries import list_actions, save_action
from keryx.actions.records import UNCLAIMED, Action, Effect, Outcome
from keryx.actions.services import ActionServices
from keryx.actions.settings import closed
from keryx.core.records import first_line
from keryx.db.transaction import Reader, Transaction
from keryx.tasks.queries import steered_without
from keryx.tasks.records import Task
from keryx.tasks.state import LANDING_SYSTEM, LandingRequest

_PARAMETERS = {name: {"type": "string"} for name in ("repository", "onto", "branch")} | {"pr": {"type": "boolean"}}
LAND = Declaration(
    f"{LANDING_SYSTEM}.land",
    closed({"properties": _PARAMETERS, "required": list(_PARAMETERS)}),
    7 * DAY_SECONDS,
    only_through="a task's `land`, `branch` and `pr`",
    description="Commit the task's result to this branch",
)


def needs_approval(reader: Reader, task: Task, request: LandingRequest) -> bool:
    """Whether its asker may not apply results, or has not seen this one and someone who may not has steered it."""
    asker = unrevoked_principal(reader, request.asker_id, request.token_ids)
    if asker is None or not asker.may("apply"):
        return True
    return request.result != task.result and steered_without(reader, task, "apply")


def propose(services: ActionServices, transaction: Transaction, task: Task, request: LandingRequest) -> Action:
    """Ask to land exactly this result. It may still be merged with newer work, but not changed by an agent."""
    parameters = {"repository": task.workspace, "onto": request.to.onto, "branch": request.branch, "pr": request.to.pr}
    effect = Effect(target_system=LANDING_SYSTEM, operation="land", parameters=parameters)
    context = f"Land task {task.id}, from {task.submitted_by}: {first_line(task.goal, 300)}"
    proposal = with_own_terms(ActionPropose(action=effect, receipt=task.receipt), context)
    return propose_for(services, transaction, task.id, task.project, proposal)


def close_actions(transaction: Transaction, task: Task, *, keep: str | None) -> None:
    """End the task's open requests to land, but for the one to keep, by what has become of its landing."""
    landing = task.landing
    for action in list_actions(transaction, None, [*UNCLAIMED, "running"], task.id):
        if action.action.name != LAND.name or action.id == keep:
            continue
        message = landing.message if landing and landing.status != "waiting" else "Its task has changed since."
        if action.status == "running":
            outcome = Outcome(
                status="succeeded" if landing and landing.status == "landed" else "failed", output=message
            )
            save_action(transaction, action.moved_to(outcome.status).changed(result=outcome))
        else:
            save_action(transaction, action.moved_to("cancelled", message))
