"""Tools for a plugin's author: creating a new plugin's files, and checking its source without running it."""

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from string import Template
from typing import get_args

from keryx.actions.settings import tool_name
from keryx.core.errors import Conflict, InvalidInput
from keryx.sandbox.plugin_call import source_files
from keryx.sandbox.plugin_records import OfferKind, PluginSource

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_HANDED = {"actuator": "Delivery", "check": "Path", "runner": "Turn", "on_event": "Event"}
_OPTIONS = {"tool": {"read_only"}, "actuator": {"approvers"}, "runner": {"reports_calls", "on_host"}}
_FILES = {
    "pyproject.toml": "pyproject.toml.in",
    "README.md": "README.md.in",
    "src/$module/__init__.py": "plugin.py.in",
    "tests/test_plugin.py": "test_plugin.py.in",
}


@dataclass
class SourceReport:
    offers: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def read_plugin(plugin: PluginSource, built_in: Collection[str]) -> SourceReport:
    reading = SourceReport()
    if plugin.name in built_in:
        reading.problems.append(f"the name `{plugin.name}` is built in; choose another")
    for file in (each for each in source_files(plugin) if each.suffix == ".py"):
        try:
            tree = ast.parse(file.read_bytes(), file.name)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            reading.problems.append(f"{file}:{getattr(error, 'lineno', None) or 1}: {getattr(error, 'msg', error)}")
            continue
        for kind, function, decorator in _decorated(tree):
            reading.offers.append(f"@{kind} {function.name}")
            problems = _problems(plugin, kind, function, decorator, is_at_the_top=function in tree.body)
            reading.problems += [f"{file}:{function.lineno}: {function.name} {each}" for each in problems]
    if not reading.offers and not reading.problems:
        reading.problems.append(f"{plugin.module} has no function with a decorator from keryx.plugins")
    return reading


def _decorated(tree: ast.Module) -> Iterator[tuple[str, _Function, ast.expr]]:
    names = {f"keryx.plugins.{kind}": kind for kind in get_args(OfferKind)}
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            whole = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            for kind in get_args(OfferKind):
                if whole in ("keryx.plugins", f"keryx.plugins.{kind}"):
                    names[(alias.asname or alias.name) + f".{kind}" * (whole == "keryx.plugins")] = kind
    for function in (node for node in ast.walk(tree) if isinstance(node, _Function)):
        for decorator in function.decorator_list:
            if found := names.get(ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator)):
                yield found, function, decorator


def _problems(
    plugin: PluginSource, kind: str, function: _Function, decorator: ast.expr, *, is_at_the_top: bool
) -> Iterator[str]:
    given = function.args
    parameters = [*given.posonlyargs, *given.args, *given.kwonlyargs]
    if not is_at_the_top:
        yield "must be at the top level of its module"
    if given.vararg or given.kwarg:
        yield "has *args or **kwargs, of which no schema can be made"
    if kind in _HANDED and not parameters:
        yield f"needs a first parameter, for the {_HANDED[kind]}"
    if kind in ("runner", "on_event") and len(parameters) > 1:
        yield f"can have only one parameter, for the {_HANDED[kind]}"
    yield from (f"needs a type hint for `{each.arg}`" for each in parameters[kind in _HANDED :] if not each.annotation)
    if kind in ("tool", "actuator") and not ast.get_docstring(function):
        yield "needs a docstring, which agents and approvers are shown"
    if kind in ("tool", "actuator") and len(name := tool_name(plugin.name, function.name)) > 64:
        yield f"would be the tool {name}, and clients take 64 characters"
    if kind == "on_event" and not (isinstance(decorator, ast.Call) and decorator.args):
        yield 'needs the kinds of event, as in @on_event("task.finished")'
    for keyword in decorator.keywords if isinstance(decorator, ast.Call) else ():
        if keyword.arg not in _OPTIONS.get(kind, ()):
            yield f"gives @{kind} `{keyword.arg}`, which it does not take"


def create(folder: Path, built_in: Collection[str]) -> str:
    """Write a new plugin's files into `folder`. Returns the plugin's name, which is the folder's."""
    name = folder.resolve().name
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,31}", name) or name in built_in:
        raise InvalidInput(f"{name!r} cannot name a plugin: use at most 32 of a-z, 0-9, - and _, and no built-in name")
    if folder.exists() and (not folder.is_dir() or any(each.name != ".git" for each in folder.iterdir())):
        raise Conflict(f"{folder} exists, and is not an empty folder")
    words = {"name": name, "module": f"keryx_{name.replace('-', '_')}"}
    for target, source in _FILES.items():
        (file := folder / Template(target).substitute(words)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(Template((Path(__file__).with_name("template") / source).read_text()).substitute(words))
    return name
