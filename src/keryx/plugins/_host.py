"""The process in which a plugin's code runs: one request on standard input, and lines of JSON in answer."""

import asyncio
import importlib
import inspect
import json
import os
import sys
import traceback
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pluggy
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, create_model
from pydantic_core import to_json

from keryx.plugins import OPTIONS, PROJECT, Delivery, Event, Refused, Turn

_KINDS = ("tool", "actuator", "runner", "check", "on_event")
_MAX_TEXT = 100_000

Function = Callable[..., Any]
Say = Callable[[str, Any], None]


def _functions(module: str) -> Iterator[tuple[str, Function]]:
    manager = pluggy.PluginManager(PROJECT)
    manager.register(importlib.import_module(module))
    for kind in _KINDS:
        hook = getattr(manager.hook, kind, None)
        yield from ((kind, each.function) for each in (hook.get_hookimpls() if hook else ()))


def _shape(kind: str, function: Function) -> type[BaseModel]:
    """Build a model of the parameters that a caller gives. They are aliases, so one may be called `json` or `copy`."""
    hints = typing.get_type_hints(function, include_extras=True)
    parameters = list(inspect.signature(function).parameters.values())
    if kind != "tool" and not parameters:
        raise TypeError(f"{function.__name__} needs a first parameter, for what @{kind} hands it")
    fields: dict[str, Any] = {}
    for each in parameters[kind != "tool" :]:
        if each.name not in hints or each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            raise TypeError(f"`{each.name}` of {function.__name__} must be a named parameter with a type hint")
        fields[f"p_{each.name}"] = hints[each.name], ... if each.default is each.empty else each.default
    settings = ConfigDict(extra="forbid", alias_generator=lambda name: name[2:], coerce_numbers_to_str=True)
    return create_model(function.__name__, __config__=settings, **fields)


def _described(kind: str, function: Function) -> dict[str, Any]:
    schema = _shape(kind, function).model_json_schema()
    for part in (schema, *schema["properties"].values()):
        part.pop("title", None)
    description = " ".join((function.__doc__ or "").split())[:2_000]
    options = getattr(function, OPTIONS)
    return {"kind": kind, "name": function.__name__, "description": description, "parameters": schema, **options}


def _arguments(kind: str, function: Function, given: dict[str, Any]) -> dict[str, Any]:
    try:
        return {name[2:]: value for name, value in _shape(kind, function).model_validate(given)}
    except ValidationError as error:
        first = error.errors()[0]
        raise Refused(f"`{'.'.join(map(str, first['loc']))}` of {function.__name__}: {first['msg']}") from None


def _called(function: Function, *handed: object, **arguments: Any) -> Any:
    result = function(*handed, **arguments)
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def _passes(function: Function, arguments: dict[str, Any]) -> bool:
    try:
        passed = _called(function, Path.cwd(), **arguments)
    except AssertionError:
        traceback.print_exc(limit=-1)
        return False
    if not isinstance(passed, bool):
        raise TypeError(f"a check returns True or False, and {function.__name__} returned {type(passed).__name__}")
    return passed


def _answer(request: dict[str, Any], say: Say) -> Any:
    found = list(_functions(request["module"]))
    if (kind := request["kind"]) is None:
        return [_described(*each) for each in found]
    function = next((each for its, each in found if (its, each.__name__) == (kind, request["name"])), None)
    if function is None:
        raise Refused(f"it no longer has the @{kind} {request['name']}; enable it again")
    arguments, handed = _arguments(kind, function, request["arguments"]), request["handed"]
    say("began", True)
    if kind == "check":
        return _passes(function, arguments)
    if kind == "runner":
        return str(_called(function, Turn(**handed, workspace=Path.cwd(), _tell=say)) or "")[-_MAX_TEXT:]
    if kind == "on_event":
        for event in TypeAdapter(list[Event]).validate_python(handed["events"]):
            _called(function, event)
            say("handled", event.seq)
        return None
    return _called(function, *[TypeAdapter(Delivery).validate_python(handed)] * (kind == "actuator"), **arguments)


def _cause(error: BaseException) -> str:
    """Describe an error, with the last place in the plugin's own code."""
    own = [each for each in traceback.extract_tb(error.__traceback__) if each.filename[:1] != "<"]
    own = [each for each in own if Path(each.filename).parent.name not in ("plugins", "importlib")]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}"[:2_000] + place


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the plugin prints must not pass for an answer

    def say(what: str, value: Any) -> None:
        answers.write(to_json({what: value}, fallback=str, inf_nan_mode="strings") + b"\n")
        answers.flush()

    result = None
    try:
        say("result", result := _answer(json.load(sys.stdin), say))
    except Refused as refusal:
        say("refused", str(refusal)[:2_000])
    except BaseException as error:
        say("error", _cause(error).encode(errors="replace").decode())
    sys.stdout.flush()
    sys.stderr.flush()
    # At once, since it may have left a thread running. A check's child could write an answer, but not this status.
    os._exit(int(result is not True))


if __name__ == "__main__":
    main()
