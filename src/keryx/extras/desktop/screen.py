"""Reading and driving one X display, through xdotool, xmodmap, Pillow and Tesseract.

The actuator gives input in small steps, and stops if the pointer is put in the corner.
"""

import csv
import importlib.util
import io
import itertools
import math
import os
import random
import re
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from keryx.actions.records import Effect, Outcome
from keryx.core.documents import validate
from keryx.core.errors import Conflict, InvalidInput, Unavailable
from keryx.core.records import Record
from keryx.extras.desktop.records import INPUTS, Click, Input, Key, MovePointer, Scroll, Type
from keryx.extras.settings import DesktopConfig, Pacing

if TYPE_CHECKING:
    from PIL.Image import Image

_ENLARGED = 2  # Tesseract is made for print, which has more pixels to a letter
_INPUT_LOCK = threading.Lock()  # two inputs at once would mix their keys
_POLL_SECONDS = 0.1
_STOPPED = "the pointer is in the fail-safe corner, at the top left"
CORNER = 4
"""A pointer with both coordinates below this stops all input."""
Point = tuple[int, int]
_BUTTONS = {"left": "1", "middle": "2", "right": "3"}
_WHEEL = {"up": "4", "down": "5", "left": "6", "right": "7"}
_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_TYPED_AT_ONCE = re.compile(r"[\x00-\x7f]{1,16}|.")
_POINTS_A_SECOND = 40
_KEPT_SECONDS = 2
_FIRST_SPARE = 100  # a layout's own characters are on the keys below
_LATIN_1 = range(0xA0, 0x100)
_UNICODE = range(0x1000000, 0x1110000)
_last_pressed: dict[tuple[str, int], float] = {}


class TextMatch(Record):
    line: str
    """The whole line, as it was read."""
    x: int
    y: int
    """The middle of the words that match."""
    confidence: int
    """Tesseract's confidence, from 0 to 100."""


@dataclass(frozen=True)
class Screen:
    display: str

    def xdotool(self, *words: str) -> str:
        return self._ask("xdotool", *words)

    def xmodmap(self, *words: str) -> str:
        return self._ask("xmodmap", *words)

    def _ask(self, program: str, *words: str) -> str:
        done = _run([program, *words], env={"DISPLAY": self.display, "LC_ALL": "C.UTF-8"})
        if done.returncode or done.stderr:  # xdotool exits 0 after a key that it does not know
            raise Unavailable(f"{program} on {self.display}: {done.stderr.decode(errors='replace')[:300].strip()}")
        return done.stdout.decode()

    def pointer(self) -> tuple[int, int]:
        x, y, *_ = map(int, re.findall(r"\d+", self.xdotool("getmouselocation")))
        return x, y

    def size(self) -> tuple[int, int]:
        width, height = map(int, self.xdotool("getdisplaygeometry").split())
        return width, height

    def image(self) -> "Image":
        if importlib.util.find_spec("PIL") is None:
            raise Unavailable("a screenshot needs Pillow: install Keryx with its `desktop` extra")
        from PIL import ImageGrab

        try:
            return ImageGrab.grab(xdisplay=self.display)
        except OSError as error:
            raise Unavailable(f"cannot see the display {self.display}: {error}") from None


def find_text(image: "Image", wanted: str) -> Iterator[TextMatch]:
    """Find each occurrence of the text within one line, ignoring case."""
    image.convert("L").resize((image.width * _ENLARGED, image.height * _ENLARGED)).save(file := io.BytesIO(), "ppm")
    done = _run(["tesseract", "-", "-", "--psm", "11", "tsv"], file.getvalue(), {"OMP_THREAD_LIMIT": "1"})
    if done.returncode:
        raise Unavailable(f"tesseract: {done.stderr.decode(errors='replace')[-300:].strip()}")
    rows = csv.DictReader(done.stdout.decode().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    read = (row for row in rows if (row["text"] or "").strip())
    for _, group in itertools.groupby(read, lambda row: (row["block_num"], row["par_num"], row["line_num"])):
        words = list(group)
        line = " ".join(word["text"] for word in words)
        for found in re.finditer(re.escape(" ".join(wanted.split())), line, re.IGNORECASE):
            first, last = (words[line.count(" ", 0, at)] for at in (found.start(), found.end() - 1))
            x = (int(first["left"]) + int(last["left"]) + int(last["width"])) // (2 * _ENLARGED)
            y = (2 * int(first["top"]) + int(first["height"])) // (2 * _ENLARGED)
            yield TextMatch(line=line, x=x, y=y, confidence=int(min(float(each["conf"]) for each in (first, last))))


def _run(argv: list[str], given: bytes = b"", env: dict[str, str] | None = None) -> subprocess.CompletedProcess[bytes]:
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "XAUTHORITY", "TESSDATA_PREFIX") if name in os.environ}
    try:
        return subprocess.run(argv, input=given, env=kept | (env or {}), capture_output=True, timeout=60, check=False)
    except FileNotFoundError:
        raise Unavailable(f"the desktop needs `{argv[0]}`, which is not on the hub's PATH") from None
    except subprocess.TimeoutExpired:
        raise Unavailable(f"{argv[0]} did not end within 60 s") from None


def give_input(config: DesktopConfig, effect: Effect) -> Outcome:
    """Perform one approved input. Raises only before the first step."""
    screen, wanted = Screen(config.display or ""), validate(INPUTS[effect.operation], effect.parameters)
    if isinstance(wanted, MovePointer):
        width, height = screen.size()
        if wanted.x >= width or wanted.y >= height or max(wanted.x, wanted.y) < CORNER:
            raise InvalidInput(f"the point is outside the screen of {width} by {height}, or in the fail-safe corner")
    with _INPUT_LOCK:
        if max(start := screen.pointer()) < CORNER:
            raise Conflict(_STOPPED)
        steps = steps_of(wanted, start, config.profiles[wanted.pacing] if wanted.pacing else None)
        keyboard = Keyboard(screen)
        if any(step.foreign for step in steps):
            keyboard.require_a_spare_key()
        for done, step in enumerate(steps):
            try:
                if not _take_step(step, screen, keyboard):
                    return Outcome(status="failed", output=f"Stopped after {done} of {len(steps)} steps: {_STOPPED}.")
            except Unavailable as error:
                status = "failed" if "No such key name" in str(error) and "+" not in step.words[-1] else "unknown"
                return Outcome.model_validate(
                    {"status": status, "output": f"At step {done + 1} of {len(steps)}: {error}"}
                )
    return Outcome(status="succeeded", output=f"{len(steps)} of {len(steps)} steps were taken.")


class InputStep(NamedTuple):
    pause: float
    """Seconds to wait before the step."""
    words: tuple[str, ...]
    """The arguments for xdotool."""

    @property
    def foreign(self) -> str | None:
        """The non-ASCII character that this step types, if any. Each has a step of its own."""
        return None if self.words[-1].isascii() else self.words[-1]


class Keyboard:
    """Binds characters that the keyboard lacks to spare keys, and leaves them bound.

    A window looks up a key's meaning only when it gets round to it. xdotool binds a key for a few milliseconds, so a
    busy window would lose the character.
    """

    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    @cached_property
    def _spare(self) -> dict[int, int | None]:
        """Map each key that is unused, or that was given a character earlier, to that character's keysym."""
        spare: dict[int, int | None] = {}
        for key, meanings in re.findall(r"^ *(\d+) *\t(.*)", self._screen.xmodmap("-pk"), re.MULTILINE):
            keysyms = [int(each, 16) for each in re.findall(r"0x(\w+) \(", meanings)]
            if int(key) >= _FIRST_SPARE and (not keysyms or _was_given(keysyms)):
                spare[int(key)] = keysyms[0] if keysyms else None
        return spare

    def require_a_spare_key(self) -> None:
        if not self._spare:
            raise Unavailable(f"the keyboard of {self._screen.display} has no spare key for characters beyond ASCII")

    @contextmanager
    def having(self, character: str) -> Iterator[None]:
        keysym = ord(character) if ord(character) in _LATIN_1 else _UNICODE[ord(character)]
        key = min(self._spare, key=lambda key: (self._spare[key] != keysym, self._pressed_at(key)))
        if self._spare[key] != keysym:
            time.sleep(max(0, self._pressed_at(key) + _KEPT_SECONDS - time.monotonic()))
            # With and without Shift, since X makes a lone capital into a small letter.
            self._screen.xmodmap("-e", f"keycode {key} = {keysym:#x} {keysym:#x}")
            self._spare[key] = keysym
        try:
            yield
        finally:
            _last_pressed[self._screen.display, key] = time.monotonic()

    def _pressed_at(self, key: int) -> float:
        return _last_pressed.get((self._screen.display, key), -_KEPT_SECONDS)


def _take_step(step: InputStep, screen: Screen, keyboard: Keyboard) -> bool:
    with keyboard.having(step.foreign) if step.foreign else nullcontext():
        if allowed := _wait_unless_stopped(screen, step.pause):
            screen.xdotool(*step.words)
    return allowed


def _wait_unless_stopped(screen: Screen, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while max(screen.pointer()) >= CORNER:
        if (left := deadline - time.monotonic()) <= 0:
            return True
        time.sleep(min(left, _POLL_SECONDS))
    return False


def steps_of(wanted: Input, start: Point, pacing: Pacing | None) -> list[InputStep]:
    chance = random.Random(pacing.seed if pacing else None)
    steps = list(_steps(wanted, start, pacing, chance))
    reading = pacing.reading_seconds * chance.lognormvariate(0, 0.4) if pacing else 0
    return [steps[0]._replace(pause=reading), *steps[1:]]


def _steps(wanted: Input, start: Point, pacing: Pacing | None, chance: random.Random) -> Iterator[InputStep]:
    def beat() -> float:
        return 12 / pacing.words_per_minute * chance.lognormvariate(0, pacing.rhythm) if pacing else 0  # 5 keys a word

    match wanted:
        case MovePointer(x=x, y=y):
            path = _path(start, (x, y), pacing, chance) if pacing else []
            yield from (InputStep(1 / _POINTS_A_SECOND, ("mousemove", *map(str, point))) for point in path)
            yield InputStep(0, place := ("mousemove", str(x), str(y)))
            if isinstance(wanted, Click):  # with the place again, in case a person has moved the pointer
                yield InputStep(beat(), (*place, "click", "--repeat", str(wanted.count), _BUTTONS[wanted.button]))
        case Scroll():
            yield from (InputStep(beat(), ("click", _WHEEL[wanted.direction])) for _ in range(wanted.notches))
        case Key():
            yield from (InputStep(beat(), ("key", "--", wanted.keys)) for _ in range(wanted.count))
        case Type(text=text) if pacing is None:
            yield from (_typing(0, part) for part in _TYPED_AT_ONCE.findall(text))
        case Type(text=text) if pacing:
            for at, character in enumerate(text):
                pause = beat() + pacing.reading_seconds * text[:at].endswith((". ", "? ", "! ", "\n"))
                if (slip := _neighbour(character, chance)) and chance.random() < pacing.typos:
                    yield from (_typing(pause, slip), InputStep(2 * beat(), ("key", "--", "BackSpace")))
                    pause = beat()
                yield _typing(pause, character)


def _typing(pause: float, text: str) -> InputStep:
    return InputStep(pause, ("type", "--", text))


def _neighbour(character: str, chance: random.Random) -> str | None:
    for row in _ROWS:
        if (at := row.find(character)) >= 0:
            return chance.choice(row[max(0, at - 1) : at] + row[at + 1 : at + 2])
    return None


def _path(start: Point, end: Point, pacing: Pacing, chance: random.Random) -> list[Point]:
    """Return points on a cubic Bezier curve that is slow at both ends and avoids the fail-safe corner."""
    origin, way = complex(*start), complex(*end) - complex(*start)
    first, second = (complex(along, chance.uniform(-1, 1) * pacing.curve) for along in (1 / 3, 2 / 3))
    count, points = int(abs(way) / pacing.pixels_per_second * _POINTS_A_SECOND), []
    for number in range(1, count):
        t = (1 - math.cos(math.pi * number / count)) / 2
        point = origin + way * (3 * (1 - t) ** 2 * t * first + 3 * (1 - t) * t**2 * second + t**3)
        points.append((max(CORNER, round(point.real)), max(CORNER, round(point.imag))))
    return points


def _was_given(keysyms: list[int]) -> bool:
    first, *others = keysyms
    return others[:1] == [first] and (first in _LATIN_1 or first in _UNICODE)
