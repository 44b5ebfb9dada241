"""Commands for the opt-in toolsets."""

import base64
import json
from pathlib import Path

from keryx.actions.operations import ACTION_GET
from keryx.cli.output import EXIT_FAILED, EXIT_STILL_GOING, AsJson, client, print_answer, print_json, print_text
from keryx.core.documents import parse_document
from keryx.extras.operations import TOOL_CALL, TOOL_LIST


def tools(*, toolsets: str = "", as_json: AsJson = False) -> None:
    """List the tools of the opt-in toolsets, each with its toolset and level.

    Args:
        toolsets: Comma-separated names. The default is all.
    """
    listed = client().call(TOOL_LIST, toolsets=toolsets)
    print_answer(as_json, listed, *(f"{each.name:32} {each.toolset:10} {each.level or ''}" for each in listed.tools))


def call(name: str, arguments: str = "{}", /, *, save: Path | None = None, as_json: AsJson = False) -> int:
    """Call an opt-in tool, and print its answer as JSON. Exits 4 if the call failed or its change was not made.

    Args:
        name: As in `keryx tools`.
        arguments: A JSON object.
        save: Write the picture or the file that comes with the answer here.
    """
    given = parse_document(arguments.encode(errors="replace"), "the arguments", ".json")
    answer = client().call(TOOL_CALL, name=name, arguments=given)
    if save and answer.attachment:
        save.write_bytes(base64.b64decode(answer.attachment.blob))
    if as_json:
        print_json(answer)
    else:
        print_text(json.dumps(answer.result, indent=2, ensure_ascii=False) + "\n")
    return EXIT_FAILED if answer.failed else 0


def undo(action_id: str, /, *, as_json: AsJson = False) -> int:
    """Propose to undo a change to Hermes or a workspace. Exits 5 while that waits for approval.

    Args:
        action_id: The action that made the change.
    """
    from keryx.cli.render import show_action

    hub = client()
    arguments = {"action_id": hub.call(ACTION_GET, action_id=action_id).id, "dry_run": False}
    asked = hub.call(TOOL_CALL, name="hermes_undo", arguments=arguments).result
    action = hub.call(ACTION_GET, action_id=asked["action_id"])
    (print_json if as_json else show_action)(action)
    return 0 if action.status == "succeeded" else EXIT_STILL_GOING if action.is_pending else EXIT_FAILED
