"""What a new task would find in a folder, for the form that starts one."""

import codecs
import posixpath
import shlex
from dataclasses import dataclass

from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller, Toolchain
from keryx.snapshots.ignore_rules import literal
from keryx.snapshots.store import blob_id
from keryx.tasks.intake import capture_base_and_criteria, with_allowed_workspace
from keryx.tasks.services import TaskServices
from keryx.tasks.spec import TaskSpec
from keryx.tasks.views.task_operations import WORKSPACE_SURVEY, WorkspaceCheck, WorkspaceQuery, WorkspaceSurvey
from keryx.verify.checks.command import CommandCheck
from keryx.verify.checks.registry import AnyCheck


@dataclass(frozen=True)
class WorkspaceViews:
    reloader: Reloader[TaskServices]

    @handles(WORKSPACE_SURVEY)
    def survey(self, caller: Caller, request: WorkspaceQuery) -> WorkspaceSurvey:
        services, who = self.reloader.reload(), caller.principal
        spec = with_allowed_workspace(services, who, TaskSpec(goal="-", workspace=request.workspace))
        with services.home.files_in_use():
            base, criteria = capture_base_and_criteria(services, spec, Toolchain.of_this_process(), who)
            files = services.snapshots.entries(base.tree)
        wanted, inside = _as_saved(request.document), f"{base.folder}/".lstrip("/")
        return WorkspaceSurvey(
            checks=tuple(
                WorkspaceCheck(label=_as_typed(each.check, base.folder), origin=each.origin)
                for each in criteria.checks
                if not each.check.hidden
            ),
            copies=tuple(
                literal(path.removeprefix(inside))
                for path, entry in files.items()
                if entry.oid in wanted and path.startswith(inside)
            ),
        )


def _as_saved(text: str) -> set[str]:
    """Return the ids of the files that a browser would send as this text."""
    forms = (text.encode(), text.replace("\n", "\r\n").encode()) if text else ()
    return {blob_id(mark + form) for form in forms for mark in (b"", codecs.BOM_UTF8)}


def _as_typed(check: AnyCheck, folder: str) -> str:
    """Return a check's label. A command's is the one that would do the same from the task's folder."""
    if not isinstance(check, CommandCheck) or (way := posixpath.relpath(check.folder or ".", folder or ".")) == ".":
        return check.label
    return f"cd {shlex.quote(way)} && {check.run}"
