"""The actions that the operator's tools and the desktop ask for."""

from collections.abc import Iterator

from keryx.actions.declarations import DAY_SECONDS, Declaration, text_schema
from keryx.actions.settings import closed
from keryx.core.principals import OPERATOR_SYSTEM
from keryx.extras.desktop.records import DESKTOP_SYSTEM, INPUTS, DesktopAction, DesktopConfig
from keryx.extras.operator.settings import CHANGES
from keryx.extras.settings import ExtrasSettings


def extra_declarations(config: ExtrasSettings) -> Iterator[Declaration]:
    schema = text_schema("summary", "level", "state", optional=("profile", "path", "command", "diff"))
    for name in CHANGES:
        yield Declaration(
            f"{OPERATOR_SYSTEM}.{name}", schema, DAY_SECONDS, None, "hub", "the tools of the toolset `operator`"
        )
    yield from _of_the_desktop(config.desktop)


def _of_the_desktop(desktop: DesktopConfig) -> Iterator[Declaration]:
    for name, shape in INPUTS.items() if desktop.display else ():
        schema = closed(shape.model_json_schema())
        schema["properties"]["pacing"] = {"type": "string", "enum": list(desktop.profiles)}
        action = DesktopAction.model_construct(
            description=f"Input on the display {desktop.display}.", projects=desktop.projects
        )
        yield Declaration(f"{DESKTOP_SYSTEM}.{name}", schema, desktop.expires_seconds, action, "hub")
