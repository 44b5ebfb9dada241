"""A person's answer to a waiting action: who may give it, and what it comes to."""

from keryx.gate._declarations import Checker
from keryx.model.action import Action, Answer, Choice, Parameters, Terms
from keryx.model.errors import Conflict, Forbidden, InvalidInput
from keryx.model.principal import Principal


def check_answer(action: Action, terms: Terms, person: Principal, choice: Choice, seen: str | None) -> None:
    """`seen` is the digest of the arguments that the person was shown.

    People are told apart by name here, which is the stricter test: an older home may hold both `anna` and `Anna`.
    """
    if person.project == action.project and person.goes_by(action.authenticated_principal):
        raise Forbidden(f"`{person.name}` asked for this action, so someone else must decide on it")
    if action.status != "waiting":
        raise Conflict(f"action {action.id} is {action.status}, and waits for no decision")
    if choice not in terms.choices:
        raise InvalidInput(f"this action takes only {' or '.join(terms.choices)}")
    if choice in ("accept", "edit"):
        if seen not in (None, action.digest):
            raise Conflict(f"action {action.id} has other arguments now; look at it again")
        if seen is None and action.proposed is not None:
            raise Conflict(f"action {action.id} was edited; look at it again, and send its `digest` with your yes")
    if choice == "accept" and any(map(person.goes_by, action.approvers)):
        raise Conflict(
            f"`{person.name}` has said yes already; a second person must, with an approver's token of their own"
        )


def edited(action: Action, terms: Terms, changes: Parameters) -> Action:
    """The whole is for the gate to judge again."""
    before = action.action.parameters
    changes = {
        name: value for name, value in changes.items() if name not in before or repr(before[name]) != repr(value)
    }
    if not changes:
        raise InvalidInput("an edit needs `parameters` with a new value; to say yes as it is, accept")
    if fixed := changes.keys() - set(action.editable):
        allowed = ", ".join(action.editable) or "none"
        raise InvalidInput(f"`{min(fixed)[:100]}` may not be edited; these may: {allowed}")
    if wrong := Checker({"properties": terms.editable}).mismatch(changes):
        raise InvalidInput(wrong)
    effect = action.action.changed(parameters=before | changes)
    proposed = before if action.proposed is None else action.proposed
    return action.changed(action=effect, digest=effect.digest(action.receipt), proposed=proposed)


def answered(action: Action, answer: Answer) -> Action:
    action = action.changed(answers=(*action.answers, answer))
    note = f": {answer.note}" if answer.note else "."
    if answer.decision == "reject":
        return action.moved_to("rejected", f"Rejected by {answer.by}{note}")
    if answer.decision == "respond":
        return action.moved_to("rejected", f"Not approved. {answer.by} responded{note}")
    if len(action.approvers) < action.approvals_needed:
        return action
    return action.moved_to("approved", f"Approved by {' and '.join(sorted(action.approvers))}{note}")
