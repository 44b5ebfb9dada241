"""Reading and driving one X display, through xdotool, xmodmap, Pillow and Tesseract."""

import csv
import importlib.util
import io
import itertools
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from keryx.core.errors import Unavailable
from keryx.core.records import Record

if TYPE_CHECKING:
    from PIL.Image import Image

_ENLARGED = 2  # Tesseract is made for print, which has more pixels to a letter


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
