"""Flags that are derived from the fields of a task, so that a new field needs no edit in the command line."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from cyclopts import Parameter
from pydantic import BeforeValidator

from keryx.cli.output import Repeated
from keryx.core.records import Record, field_docstring

Command = TypeVar("Command", bound=Callable[..., Any])
_NESTING = "__"
_SCALARS = (str, int, float, bool)
_HELP_OVERRIDES = {
    "checks": "A shell command that must pass on the result.",  # the other kinds need a file
    "runner": "A runner from config.toml. The default is its `default_runner`, else the agent that is installed.",
}


def with_flags_of(shape: type[Record], *, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Replace a command's `**flags` with one flag for each field of `shape` that the command does not declare."""

    def add_flags(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        derived = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in _flags(shape)
            if name not in signature.parameters and name not in without
        ]
        parameters = sorted([*derived, *own], key=lambda each: each.kind)
        command.__dict__["__signature__"] = signature.replace(parameters=parameters)
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return add_flags


def fields_from(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flags that were given, in the shape of a task file."""
    fields: dict[str, Any] = {}
    for path, value in flags.items():
        if value is not None:
            *parents, name = path.split(_NESTING)
            inner = fields
            for parent in parents:
                inner = inner.setdefault(parent, {})
            inner[name] = value
    return fields


def _flags(shape: type[Record], prefix: str = "", parent_help: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a parameter's name and annotation for each field that can be written as text.

    A list's flag is singular, and is repeated. A nested record has a flag for each of its fields.
    """
    for name, field in shape.model_fields.items():
        kind, path = _bare(field.annotation), prefix + name
        help_text = _HELP_OVERRIDES.get(path) or field_docstring(shape, name) or parent_help
        flag = "--" + path.removesuffix("_seconds").replace(_NESTING, "-").replace("_", "-")
        if _is_scalar(kind):
            default = f" The default is {field.default}." if type(field.default) in (int, float) else ""
            yield path, Annotated[kind | None, Parameter(name=flag, help=help_text + default)]
        elif get_origin(kind) is tuple and _takes_text(get_args(kind)[0]):
            repeated = Parameter(name=flag.removesuffix("s"), help=f"{help_text} Can be repeated.")
            yield path, Annotated[Repeated, repeated]
        elif inspect.isclass(kind) and issubclass(kind, Record):
            yield from _flags(kind, path + _NESTING, help_text)


def _bare(annotation: Any) -> Any:
    """Strip `Annotated` and `| None` from a type."""
    origin, parts = get_origin(annotation), [each for each in get_args(annotation) if each is not NoneType]
    is_wrapped = origin is Annotated or (origin in (Union, UnionType) and len(parts) == 1)
    return _bare(parts[0]) if is_wrapped else annotation


def _is_scalar(kind: Any) -> bool:
    return kind in _SCALARS or get_origin(kind) is Literal


def _takes_text(item: Any) -> bool:
    """Whether a list's item is a scalar, or a record with a short form, as a check has."""
    has_short_form = get_origin(item) is Annotated and any(isinstance(each, BeforeValidator) for each in get_args(item))
    return has_short_form or _is_scalar(_bare(item))
