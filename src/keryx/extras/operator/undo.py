"""The tool that undoes a change. An undo passes the gate like any other change."""

from typing import Annotated

from pydantic import Field

from keryx.actions.records import Outcome
from keryx.core.errors import Conflict, NotFound
from keryx.extras.operator.change import (
    MAX_WRITTEN_BYTES,
    ChangeBackup,
    PlannedChange,
    RecordUndoStep,
    backup_file,
    is_undone,
)
from keryx.extras.operator.cron import take_step
from keryx.extras.tools.context import tool
from keryx.extras.tools.install import Install, content_of


@tool("operator", "cron", changes=True)
def hermes_undo(install: Install, action_id: Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]) -> PlannedChange:
    """Take back the change that an action made, unless its files have changed since. It takes that change's level."""
    file = backup_file(install.home, action_id)
    backup = ChangeBackup.model_validate_json(file.read_bytes()) if file.exists() else None
    if backup is None or install.who.scope not in (None, backup.project):
        raise NotFound(f"this hub has no backup of action {action_id}: only changes to files and cron jobs have one")
    install.require(backup.level, "undoing that change")
    if is_undone(install.home, action_id):
        raise Conflict(f"action {action_id} has been undone already")
    for name in filter(None, [backup.profile, *(step.profile for step in backup.steps_back)]):
        install.profile(name)
    writes = []
    for write in reversed(backup.writes):
        if backup.profile is None:
            install.guard.path(
                str(write.path), "anywhere" if backup.level == "owner" or install.who.scope is None else "write"
            )
        if (present := content_of(write.path, MAX_WRITTEN_BYTES)) not in (write.before, write.after):
            raise Conflict(f"{write.path} has changed since action {action_id}; undo the later change first")
        writes += [write.reversed()] if present == write.after else []
    if not writes and not backup.steps_back:
        raise Conflict(f"the files are as they were before action {action_id}")

    def act(note: RecordUndoStep) -> Outcome:
        for step in backup.steps_back:
            take_step(install, step, note)
        file.with_suffix(".undone").touch()
        return Outcome(status="succeeded", output="Undone.")

    steps = "".join(f"hermes -p {each.profile} cron {each.verb} {each.job_id}\n" for each in backup.steps_back)
    summary = f"Undo action {action_id}: {backup.summary}"
    return PlannedChange(
        summary, backup.profile, writes, act, command=steps.strip(), level=backup.level, moves_files=True
    )
