"""Commands that start work: `keryx run` and `keryx plan`."""

import sys
from pathlib import Path
from typing import Any

from keryx.cli.output import AsJson, client, note, print_json
from keryx.cli.task_file import combine, hide_own_file, placed_in
from keryx.cli.task_flags import fields_from, with_flags_of
from keryx.cli.watch import Detach, Wait, follow_or_detach
from keryx.core.documents import MAX_DOCUMENT_BYTES
from keryx.core.errors import InvalidInput
from keryx.missions.operations import TASK_PLAN, TASK_PREVIEW
from keryx.tasks.operations import TASK_RUN
from keryx.tasks.spec import TaskSpec


@with_flags_of(TaskSpec)
def run(
    goal: str | None = None,
    /,
    *,
    file: Path | None = None,
    workspace: Path | None = None,
    no_workspace: bool = False,
    dry_run: bool = False,
    idempotency_key: str | None = None,
    detach: Detach = False,
    wait: Wait = None,
    as_json: AsJson = False,
    **flags: Any,
) -> int:
    """Hand a goal to an agent, and wait for the verdict.

    Args:
        goal: What to do, or `-` to read that from standard input. Put `--` before a goal that starts with a hyphen.
        file: A task or mission file: YAML, TOML or JSON.
        workspace: The folder to work on. The default is the current one.
        no_workspace: Start from an empty folder.
        dry_run: Only show the order, placement, gates, budget and risks.
        idempotency_key: A repeat with the same key gives the same task.
    """
    if goal is None and file is None:
        raise InvalidInput("give a goal, or --file")
    if no_workspace and workspace:
        raise InvalidInput("give --workspace or --no-workspace, not both")
    if goal == "-":
        goal = _standard_input()
    spec = combine(file, {"goal": goal, "workspace": workspace and str(workspace.resolve()), **fields_from(flags)})
    if no_workspace or "workspace" not in spec.model_fields_set:
        spec = spec.changed(workspace=None if no_workspace else str(Path.cwd()))
    request = hide_own_file(spec, file).model_dump(mode="json", exclude_defaults=True)
    with placed_in(file):
        if dry_run:
            return _preview(request, as_json)
        submitted = client().call(TASK_RUN, **request, wait_seconds=0, idempotency_key=idempotency_key)
    for finding in submitted.findings if submitted.verdict is None and not as_json else ():
        note(finding.message)
    return follow_or_detach(submitted, detach, wait, as_json)


def _standard_input() -> str:
    content = sys.stdin.buffer.read(MAX_DOCUMENT_BYTES + 1)
    if len(content) > MAX_DOCUMENT_BYTES:
        raise InvalidInput("standard input is too long for a goal, which has at most 100,000 characters")
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise InvalidInput("the goal on standard input is not UTF-8; save it as UTF-8") from None


def _preview(request: dict[str, Any], as_json: bool) -> int:
    preview = client().call(TASK_PREVIEW, **request)
    if as_json:
        print_json(preview)
    else:
        from keryx.cli.render_status import show_preview

        show_preview(preview)
    return 0


@with_flags_of(TaskSpec, without=["in_place"])
def plan(
    goal: str,
    /,
    *,
    workspace: Path | None = None,
    detach: Detach = False,
    wait: Wait = None,
    as_json: AsJson = False,
    **flags: Any,
) -> int:
    """Have a runner draft a mission. It stays a draft until `keryx start`.

    The same runner does the steps. Your checks judge the merged result, whatever the draft says.

    Args:
        workspace: The folder to work on. The default is the current one.
    """
    folder = str((workspace or Path.cwd()).resolve())
    submitted = client().call(TASK_PLAN, goal=goal, workspace=folder, **fields_from(flags), wait_seconds=0)
    return follow_or_detach(submitted, detach, wait, as_json)
