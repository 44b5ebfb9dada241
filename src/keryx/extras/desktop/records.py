"""The desktop's settings, and the input that can be asked for."""

from typing import Annotated, Literal

from pydantic import Field

from keryx.actions.settings import ActionConfig
from keryx.core.principals import DEFAULT_PROJECT
from keryx.core.records import Lines, Name, Record

DESKTOP_SYSTEM = "keryx:desktop"


class Pacing(Record):
    """Input at a person's pace, for programs that lose what comes faster, and for people who watch."""

    words_per_minute: float = Field(55, ge=5, le=300)
    rhythm: float = Field(0.35, ge=0, le=1)
    """How much the time between two keys varies."""
    typos: float = Field(0.02, ge=0, le=0.2)
    """The share of letters for which a neighbour is typed first, and then deleted."""
    pixels_per_second: float = Field(900, ge=50, le=20_000)
    curve: float = Field(0.2, ge=0, le=1)
    """How far the pointer may stray from a straight line, as a share of its length."""
    reading_seconds: float = Field(0.6, ge=0, le=30)
    """The usual pause before a step, and after each sentence."""
    seed: int | None = None
    """The same input is then paced in the same way each time."""


class DesktopConfig(Record):
    display: str | None = Field(None, pattern=r"^:\d+(\.\d+)?$")
    """The X display of the toolset `desktop`, such as `:7`. None is off."""
    projects: Lines = (DEFAULT_PROJECT,)
    """The projects that may see and use it."""
    expires_seconds: float = Field(300, gt=0, le=86_400)
    """How long input waits for a person. It is short, since the screen changes."""
    pacing: dict[Name, Pacing] = {}

    @property
    def profiles(self) -> dict[str, Pacing]:
        return {"human": Pacing()} | self.pacing


Pixel = Annotated[int, Field(ge=0, le=32_767)]
Button = Literal["left", "middle", "right"]
Direction = Literal["up", "down", "left", "right"]
Keys = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]{1,32}(\+[A-Za-z0-9_]{1,32}){0,4}$")]
Typed = Annotated[str, Field(min_length=1, max_length=2_000, pattern=r"^[^\x00-\x08\x0b-\x1f\x7f]*$")]


class _Input(Record):
    pacing: Name | None = None


class Move(_Input):
    x: Pixel
    y: Pixel


class Click(Move):
    button: Button = "left"
    count: int = Field(1, ge=1, le=3)


class Scroll(_Input):
    direction: Direction
    notches: int = Field(3, ge=1, le=100)


class Key(_Input):
    keys: Keys
    count: int = Field(1, ge=1, le=100)


class Type(_Input):
    text: Typed


Input = Move | Click | Scroll | Key | Type
INPUTS: dict[str, type[Input]] = {"move": Move, "click": Click, "scroll": Scroll, "key": Key, "type": Type}


class DesktopAction(ActionConfig):
    pass
