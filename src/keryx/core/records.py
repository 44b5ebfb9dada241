"""The base of every record, and the kinds of text that records hold."""

import ast
import inspect
import ipaddress
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    JsonValue,
    ValidationError,
)

from keryx.core.errors import InvalidInput

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]
Url = Annotated[str, Field(pattern=r"^https?://[^\s]+$")]
Verdict = Literal["verified", "refuted", "unproven"]
MAX_PARAMETER_BYTES = 256 << 10
MAX_PARAMETER_DEPTH = 16
Label = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]


class Record(BaseModel):
    """Immutable, and strict about names: a misspelt key is an error, never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, coerce_numbers_to_str=True)

    def changed(self, **fields: Any) -> Self:
        """Return a copy with these fields validated and replaced. `tools/mypy_records.py` checks each call's types."""
        copy = self.model_copy()
        for name, value in fields.items():
            try:
                self.__pydantic_validator__.validate_assignment(copy, name, value)
            except ValidationError as error:
                raise InvalidInput(f"`{name}`: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
        return copy

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        """Build the records in its fields first. Pydantic shares a built one, and builds any other for each holder."""
        if not cls.__pydantic_complete__ and cls not in _begun:
            _begun.add(cls)
            for inner in _records_in(field.annotation for field in cls.model_fields.values()):
                inner.model_rebuild(raise_errors=False)
        return super().model_rebuild(**options)

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """Use each field's docstring as its description. Pydantic would read them at import, which is slow."""
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema).get("properties", {})
        for name, field in cls.model_fields.items():
            if (text := field_docstring(cls, name)) and (key := field.alias or name) in properties:
                properties[key]["description"] = text
        return schema


_begun: set[type[Record]] = set()


def _records_in(annotations: Iterable[Any]) -> Iterator[type[Record]]:
    for each in annotations:
        if parts := get_args(each):
            yield from _records_in(parts)
        elif isinstance(each, type) and issubclass(each, Record):
            yield each


def field_docstring(shape: type[Record], name: str) -> str:
    owner = next(each for each in shape.__mro__ if name in inspect.get_annotations(each))
    return _field_docstrings(owner.__module__).get((owner.__name__, name), "")


@cache
def _field_docstrings(module: str) -> dict[tuple[str, str], str]:
    """Read a module's field docstrings, by class and field."""
    found = {}
    for owner in ast.parse(inspect.getsource(sys.modules[module])).body:
        for pair in pairwise(owner.body) if isinstance(owner, ast.ClassDef) else ():
            match owner, *pair:
                case ast.ClassDef(name), ast.AnnAssign(ast.Name(field)), ast.Expr(ast.Constant(str(text))):
                    found[name, field] = inspect.cleandoc(text)
    return found


def now() -> datetime:
    return datetime.now(UTC)


def printable(text: str) -> str:
    """Return `text` as valid Unicode. File names that are not UTF-8 reach Python as lone surrogates."""
    return text.encode(errors="replace").decode()


def shorten(text: str, limit: int) -> str:
    """Keep the start and the end of `text`, in about `limit` characters."""
    if len(text) <= limit:
        return text
    head, tail = limit // 4, limit - limit // 4
    return f"{text[:head]}\n[... {len(text) - limit:,} characters left out ...]\n{text[-tail:]}"


def first_line(text: str, limit: int) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= limit else line[: limit - 3] + "..."


def _meaningful(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    return text


def _inside_workspace(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or not path.parts or {"..", ".git"} & {part.lower() for part in path.parts}:
        raise ValueError("must be a relative path inside the workspace, and outside .git")
    return str(path)


def _absolute(path: Path) -> Path:
    if not path.expanduser().is_absolute():
        raise ValueError("must be an absolute path")
    return path.expanduser()


def _as_list(value: object) -> object:
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else (value,)


def _bounded(limit: int) -> Callable[[object], object]:
    def cut(text: object) -> object:
        if not isinstance(text, str):
            return text
        was_cut = len(text) < limit + 60 and text[limit // 4 :].startswith("\n[... ")
        return printable(text) if was_cut else shorten(printable(text), limit)

    return cut


Prose = Annotated[str, Field(max_length=100_000), AfterValidator(_meaningful)]
Line = Annotated[str, Field(max_length=8_000), AfterValidator(_meaningful)]
RelativePath = Annotated[Line, AfterValidator(_inside_workspace)]
AbsolutePath = Annotated[Path, AfterValidator(_absolute)]
Excerpt = Annotated[str, BeforeValidator(_bounded(4_000))]
"""Text from an agent or a check: cut to size instead of refused."""
ONE_OR_MANY = BeforeValidator(_as_list)
"""People write one item where a list is expected."""


def short_for(key: str) -> Callable[[object], object]:
    """Make a validator that takes a bare value for an object with only that key."""
    return lambda value: value if isinstance(value, dict | Record) else {key: value}


Lines = Annotated[tuple[Line, ...], Field(max_length=1_000), ONE_OR_MANY]
Paths = Annotated[tuple[AbsolutePath, ...], ONE_OR_MANY]


def _within_limits(value: object) -> object:
    level = [value]
    for _ in range(MAX_PARAMETER_DEPTH + 1):
        nested = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)]
        level = [item for items in nested for item in items]
    if level:
        raise ValueError(f"nested more than {MAX_PARAMETER_DEPTH} deep")
    return value


def _storable(parameters: dict[str, JsonValue]) -> dict[str, JsonValue]:
    try:
        size = len(json.dumps(parameters, allow_nan=False, ensure_ascii=False).encode())
    except ValueError:
        raise ValueError("holds NaN, an infinity or text that is not valid UTF-8") from None
    if size > MAX_PARAMETER_BYTES:
        raise ValueError(f"larger than the limit of {MAX_PARAMETER_BYTES >> 10} KiB")
    return parameters


Parameters = Annotated[
    dict[str, JsonValue],
    BeforeValidator(_within_limits, json_schema_input_type=dict[str, Any]),
    AfterValidator(_storable),
]


class Nothing(Record):
    pass


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
