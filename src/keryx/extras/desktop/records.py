"""The mouse and keyboard input that can be asked for."""

from typing import Annotated, Literal

from pydantic import Field

from keryx.core.records import Name, Record

DESKTOP_SYSTEM = "keryx:desktop"


Pixel = Annotated[int, Field(ge=0, le=32_767)]
Button = Literal["left", "middle", "right"]
Direction = Literal["up", "down", "left", "right"]
Keys = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]{1,32}(\+[A-Za-z0-9_]{1,32}){0,4}$")]
Typed = Annotated[str, Field(min_length=1, max_length=2_000, pattern=r"^[^\x00-\x08\x0b-\x1f\x7f]*$")]


class _Input(Record):
    pacing: Name | None = None


class MovePointer(_Input):
    x: Pixel
    y: Pixel


class Click(MovePointer):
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


Input = MovePointer | Click | Scroll | Key | Type
INPUTS: dict[str, type[Input]] = {"move": MovePointer, "click": Click, "scroll": Scroll, "key": Key, "type": Type}
