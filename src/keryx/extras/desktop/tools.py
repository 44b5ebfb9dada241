"""The toolset `desktop`. Looking is journalled; input is proposed to the gate."""

import io
import uuid
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from keryx.actions.operations import ACTION_PROPOSE
from keryx.actions.queries import last_action_like
from keryx.actions.records import Action, Effect
from keryx.core.documents import validate
from keryx.core.errors import Forbidden
from keryx.core.records import Label, Line, Record, now
from keryx.extras.desktop.records import DESKTOP_SYSTEM, Button, Direction, Keys, Typed
from keryx.extras.desktop.screen import Screen, TextMatch, find_text
from keryx.extras.tools.context import Picture, ToolContext, tool

_Pacing = Annotated[str | None, Field(description="A pacing profile, such as `human`. The default is at once.")]
_Id = Annotated[Label | None, Field(description="Without a new one, the same input within a minute counts as a retry.")]
_Proposed = tuple[Action, bool]
_tool = tool("desktop", None, acts=True)


class Size(Record):
    width: int
    height: int


class TextMatches(Record):
    matches: tuple[TextMatch, ...]


@_tool
def desktop_screenshot(context: ToolContext) -> Picture:
    """Take a picture of the screen."""
    (image := _screen(context).image()).save(file := io.BytesIO(), "png")
    context.record("desktop.seen", {"by": "screenshot"})
    return Picture(Size(width=image.width, height=image.height), file.getvalue())


@_tool
def desktop_find_text(context: ToolContext, text: Line) -> TextMatches:
    """Find where this text is on the screen, by OCR."""
    found = tuple(find_text(_screen(context).image(), text))[:100]
    context.record("desktop.seen", {"by": "find_text", "matches": len(found)})
    return TextMatches(matches=found)


@_tool
def desktop_move(context: ToolContext, x: int, y: int, pacing: _Pacing = None) -> _Proposed:
    """Move the pointer. Like all input it passes the gate, and only `done` means that it happened."""
    return _propose_anew(context, "move", x=x, y=y, pacing=pacing)


@_tool
def desktop_click(
    context: ToolContext,
    x: int,
    y: int,
    button: Button = "left",
    count: int = 1,
    pacing: _Pacing = None,
    proposal_id: _Id = None,
) -> _Proposed:
    """Click at a point."""
    return _propose(context, "click", proposal_id, x=x, y=y, button=button, count=count, pacing=pacing)


@_tool
def desktop_scroll(context: ToolContext, direction: Direction, notches: int = 3, pacing: _Pacing = None) -> _Proposed:
    """Turn the wheel where the pointer is."""
    return _propose_anew(context, "scroll", direction=direction, notches=notches, pacing=pacing)


@_tool
def desktop_key(
    context: ToolContext, keys: Keys, count: int = 1, pacing: _Pacing = None, proposal_id: _Id = None
) -> _Proposed:
    """Press a key or a chord, by X's names: `Return`, `ctrl+s`."""
    return _propose(context, "key", proposal_id, keys=keys, count=count, pacing=pacing)


@_tool
def desktop_type(context: ToolContext, text: Typed, pacing: _Pacing = None, proposal_id: _Id = None) -> _Proposed:
    """Type text into the window that has the focus."""
    return _propose(context, "type", proposal_id, text=text, pacing=pacing)


def _screen(context: ToolContext) -> Screen:
    settings = context.services.config.desktop
    if settings.display is None:
        raise Forbidden("the desktop is off: [desktop] in the hub's config.toml names no `display`")
    if context.project not in settings.projects:
        raise Forbidden(f"the project `{context.project}` is not among `projects` under [desktop]")
    return Screen(settings.display)


def _propose_anew(context: ToolContext, operation: str, **given: object) -> _Proposed:
    """Propose input that is often repeated on purpose. It counts as a retry only while the last one is pending."""
    _screen(context)
    with context.services.store.read() as reader:
        last = last_action_like(reader, context.as_proposer().who, _effect(operation, given).digest(None))
    if context.over_mcp and last and last.is_pending:
        return last, True
    return _propose(context, operation, uuid.uuid4().hex, **given)


def _effect(operation: str, given: Mapping[str, object]) -> Effect:
    parameters = {name: value for name, value in given.items() if value is not None}
    return validate(Effect, {"target_system": DESKTOP_SYSTEM, "operation": operation, "parameters": parameters})


def _propose(context: ToolContext, operation: str, proposal_id: str | None, **given: object) -> _Proposed:
    _screen(context)
    began, effect = now(), _effect(operation, given).model_dump()
    action = context.as_proposer().ask(ACTION_PROPOSE, action=effect, proposal_id=proposal_id)
    return action, action.created_at < began
