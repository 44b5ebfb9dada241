"""Reading a file's JSON records, within the limits."""

import gzip
import io
import json
import zlib
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue
from pydantic_core import from_json

from keryx.core.errors import InvalidInput
from keryx.transcripts.parsing import Object, as_objects, cleaned, too_deep

MAX_BYTES = 128 * 2**20
MAX_LINES = 1_000_000


class Records(NamedTuple):
    objects: list[Object]
    damage: str | None


def read_records(path: Path) -> Records:
    """The objects of a JSON document or of JSON Lines, with as much as survives of a cut-off file."""
    content, damage = _read(path)
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors="replace").read().strip()
    if not text:
        raise InvalidInput("the file is empty")
    try:
        return Records(_objects(_parse(text)), damage)
    except ValueError:
        pass
    if text.count("\n") > MAX_LINES:
        raise InvalidInput(f"the file has more than {MAX_LINES:,} lines")
    if text.partition("\n")[0].strip() in ("{", "["):
        return Records(_salvage(text), "the JSON is cut off")
    lines = _read_lines(text)
    return Records(lines.objects, damage or lines.damage)


def too_large() -> InvalidInput:
    return InvalidInput(f"the transcript is larger than {MAX_BYTES // 2**20} MiB")


def _read(path: Path) -> tuple[bytearray, str | None]:
    content = bytearray()
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            while chunk := file.read1(2**20):
                content += chunk
                if len(content) > MAX_BYTES:
                    raise too_large()
    except EOFError:
        return content, "the compressed file is cut off"
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InvalidInput(f"not a valid gzip file ({error})") from error
    return content, None


def _read_lines(text: str) -> Records:
    objects: list[Object] = []
    damage = None
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        # Other lines are a program's warnings, captured along with its events.
        if not line.lstrip().startswith("{"):
            continue
        try:
            objects += _objects(_parse(line))
        except ValueError:
            if number == len(lines):
                objects += _salvage(line)
            damage = damage or f"line {number} is cut off or is not valid JSON"
    return Records(objects, damage)


def _parse(text: str) -> JsonValue:
    try:
        return cleaned(json.loads(text))
    except RecursionError:
        raise too_deep() from None


def _salvage(text: str) -> list[Object]:
    try:
        return _objects(cleaned(from_json(text, allow_partial=True)))
    except ValueError as error:
        if "\n" in text:
            raise InvalidInput(f"not valid JSON ({error})") from error
        return []


def _objects(document: JsonValue) -> list[Object]:
    return [document] if isinstance(document, dict) else as_objects(document)
