"""What programs can depend on, a line for each thing. `make docs` adds new lines to surface.txt, and removes none."""

import dataclasses
import inspect
import json
from pathlib import Path

from keryx import plugins
from keryx.app.config import Config
from keryx.app.operations import OPERATIONS
from keryx.cli.main import build_app
from keryx.extras.calls import TOOLS
from keryx.mcp.tools import FOREIGN_TOOLS
from keryx.plugins import __all__

SNAPSHOT = Path(__file__).with_name("surface.txt")


def commands(app, prefix):
    for name in (name for name in app if not name.startswith("-")):
        if app[name].default_command is None:
            yield from commands(app[name], f"{prefix} {name}")
            continue
        yield (command := f"command {prefix} {name}")
        for position, each in enumerate(app[name].assemble_argument_collection()):
            words = [word if word.startswith("-") else f"argument {position + 1}" for word in each.names]
            yield from optional_too([f"{command} {word}" for word in words], each.required)


def optional_too(lines, is_required):
    """A thing that becomes required loses a line."""
    return lines if is_required else [*lines, *(f"{line} (optional)" for line in lines)]


def fields(owner, schema, *, is_input):
    """Records are listed once, under their own names, with the words that their enumerations take."""
    for name, part in {
        owner: schema,
        **{f"record {name}": each for name, each in schema.get("$defs", {}).items()},
    }.items():
        for key, field in part.get("properties", {}).items():
            yield from optional_too([f"{name} .{key}"], not is_input or key in part.get("required", ()))
            options = [field, field.get("items", {}), *field.get("anyOf", ())]
            yield from (f"{name} .{key} = {json.dumps(word)}" for each in options for word in each.get("enum", ()))


def sdk():
    for name in __all__:
        yield f"sdk {name}"
        thing = getattr(plugins, name)
        methods = {
            f"{name}.{key}": each for key, each in vars(thing).items() if inspect.isfunction(each) and key[0] != "_"
        }
        takes = {name: thing} if inspect.isfunction(thing) or dataclasses.is_dataclass(thing) else {}
        for label, function in (takes | methods).items():
            for each in (each for each in inspect.signature(function).parameters.values() if each.name[0] != "_"):
                yield from optional_too([f"sdk {label}({each.name})"], each.default is each.empty)


def routes():
    from keryx.api.hitly import hitly_routes
    from keryx.api.routes import create_app

    for route in (*create_app(None, _NoEdge()).routes, *hitly_routes(None, _NoEdge()).routes):
        yield from (f"route {method} {route.path}" for method in getattr(route, "methods", None) or ["WEBSOCKET"])


class _NoEdge:
    refuse = None


def surface():
    lines = {
        *commands(build_app(), "keryx"),
        *sdk(),
        *routes(),
        *fields("config", Config.model_json_schema(), is_input=True),
    }
    for each in OPERATIONS:
        lines |= {
            f"operation {each.name} {each.method} {each.path}",
            f"operation {each.name} gives {each.output.__name__}",
        }
        lines |= {f"tool {each.name} in {each.toolset}"} if each.toolset else set()
        lines |= {*fields(f"operation {each.name}", each.input.model_json_schema(), is_input=True)}
        lines |= {*fields(f"record {each.output.__name__}", each.output.model_json_schema(), is_input=False)}
    for each in (*TOOLS, *FOREIGN_TOOLS):
        lines |= {f"tool {each.name} in {each.toolset}", *fields(f"tool {each.name}", each.input_schema, is_input=True)}
    return lines


def recorded():
    return set(SNAPSHOT.read_text().splitlines())


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(recorded() | surface())))
