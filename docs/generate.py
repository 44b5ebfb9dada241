"""Writes the reference and the task file's schema from the program's declarations. --check fails if one is stale."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cyclopts import App
from pydantic import BaseModel

from keryx.access.oauth_records import OAuthClientConfig, OAuthConfig
from keryx.actions.records import Action
from keryx.actions.settings import ActionConfig, HttpRequestConfig, UpstreamConfig
from keryx.app.config import Config
from keryx.app.operations import OPERATIONS
from keryx.cli.main import build_app
from keryx.cli.task_file import task_file_schema
from keryx.compat.settings import HermesSatelliteConfig
from keryx.core.principals import GRANTS
from keryx.extras.calls import TOOLS
from keryx.extras.operations import TOOLSETS
from keryx.extras.settings import DesktopConfig, KnowledgeConfig, OperatorConfig, Pacing, Rule
from keryx.forges.settings import ForgeConfig
from keryx.notify.settings import NotifyConfig, WebhookConfig
from keryx.runners.instructions import ContextRef, SkillRef
from keryx.runners.registry import BUILT_IN, RUNNER_KINDS
from keryx.runners.settings import ReviewerConfig
from keryx.sandbox.browser.records import BrowserConfig, BrowserStep
from keryx.sandbox.network.settings import NetworkConfig
from keryx.sandbox.plugin_records import PluginConfig
from keryx.sandbox.settings import Limits
from keryx.tasks.budget_records import Budget
from keryx.tasks.records import Task
from keryx.tasks.settings import ProjectConfig
from keryx.tasks.spec import ActionCall, Input, StepSpec, TaskSpec
from keryx.verify.checks.registry import KINDS
from keryx.verify.requirements import NamedChecks

PARTS = {
    "A step, under `tasks`": StepSpec,
    "An input": Input,
    "A compensation": ActionCall,
    "A budget": Budget,
    "A step of a `browser` check": BrowserStep,
    "A context file": ContextRef,
    "A skill": SkillRef,
}
SETTINGS = {
    "Top level": Config,
    "`[limits]`": Limits,
    "`[network]`": NetworkConfig,
    **{f'`[runners.NAME]` with `kind = "{kind}"`': each for kind, each in (BUILT_IN | RUNNER_KINDS).items()},
    "`[projects.NAME]`": ProjectConfig,
    "`[reviewers.NAME]`": ReviewerConfig,
    "`[actions.SYSTEM.OPERATION]`": ActionConfig,
    "`[actions.SYSTEM.OPERATION.http]`": HttpRequestConfig,
    "`[upstreams.NAME]`": UpstreamConfig,
    "`[checks.NAME]`": NamedChecks,
    "`[forges.HOST]`": ForgeConfig,
    "`[notify]`": NotifyConfig,
    "`[webhooks.NAME]`": WebhookConfig,
    "`[oauth]`": OAuthConfig,
    "`[oauth.clients.ID]`": OAuthClientConfig,
    "`[satellite]`": HermesSatelliteConfig,
    "`[operator]`": OperatorConfig,
    "`[knowledge]`": KnowledgeConfig,
    "`[[knowledge.rules]]`": Rule,
    "`[browser]`": BrowserConfig,
    "`[desktop]`": DesktopConfig,
    "`[desktop.pacing.NAME]`": Pacing,
    "`[plugins.NAME]`": PluginConfig,
}
TABLES = tuple(title.partition("[")[2].partition("]")[0].partition(".")[0] for title in SETTINGS)


def cell(text: str | None) -> str:
    return " ".join((text or "").split()).replace("|", "\\|")


def type_of(schema: dict[str, Any]) -> str:
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(dict.fromkeys(type_of(each) for each in options if each.get("type") != "null"))
    if values := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return ", ".join(f"`{value}`" for value in values)
    if schema.get("type") == "array":
        return f"list of {type_of(schema['items'])}"
    return str(schema.get("type", "object"))


def fields(shape: type[BaseModel], leave_out: tuple[str, ...] = ()) -> Iterator[str]:
    schema = shape.model_json_schema()
    yield "| Field | Type | Default | Meaning |\n|---|---|---|---|"
    for name, field in schema["properties"].items():
        default = field.get("default")
        shown = (
            "required"
            if name in schema.get("required", ())
            else ""
            if default in (None, [], {}, "")
            else f"`{default}`"
        )
        if name not in leave_out:
            shown = shown.lower() if isinstance(default, bool) else shown
            yield f"| `{name}` | {type_of(field)} | {shown} | {cell(field.get('description'))} |"
    yield ""


def commands(app: App, prefix: str) -> Iterator[str]:
    for name in (name for name in app if not name.startswith("-")):
        command = app[name]
        if command.default_command is None:
            yield from commands(command, f"{prefix} {name}")
            continue
        arguments = command.assemble_argument_collection(parse_docstring=True)
        words = [
            each.name if each.required else f"[{each.name}]" for each in arguments if not each.name.startswith("-")
        ]
        yield f"### {' '.join([prefix, name, *words])}\n\n{(command.default_command.__doc__ or '').splitlines()[0]}\n"
        described = [each for each in arguments if each.name.startswith("-") or each.parameter.help]
        yield from (f"- `{each.name}` {cell(each.parameter.help)}".rstrip() for each in described)
        yield ""


def page() -> Iterator[str]:
    yield "# Reference\n\nGenerated by `make docs`.\n\n## Commands\n"
    yield from commands(build_app(), "keryx")
    yield "## A task file\n"
    yield from fields(TaskSpec)
    for title, shape in PARTS.items():
        yield f"### {title}\n"
        yield from fields(shape, ("hidden_files",))
    yield "## Checks\n"
    for kind, check in KINDS.items():
        yield f"### `kind: {kind}`\n\n{check.__doc__}\n"
        yield from fields(check, ("kind",))
    yield "## config.toml\n"
    for title, shape in SETTINGS.items():
        yield f"### {title}\n"
        yield from fields(shape, TABLES if shape is Config else () if shape is ForgeConfig else ("kind", "http"))
    yield "## Operations\n"
    for operation in OPERATIONS:
        roles = ", ".join(role for role in GRANTS if operation.permits(role))
        reached = f"`{operation.method} {operation.path}`" + (", and an MCP tool" if operation.toolset else "")
        yield f"### {operation.name}\n\n{reached}. Roles: {roles}.\n\n{operation.description}\n"
        inherited = tuple(TaskSpec.model_fields) if issubclass(operation.input, TaskSpec) else ()
        yield from ["It takes the fields of a task file, and:\n"] if inherited else []
        yield from fields(operation.input, inherited) if operation.input.model_fields else []
    yield "## A task as JSON\n"
    yield from fields(Task)
    yield "## An action as JSON\n"
    yield from fields(Action)


def tool_page() -> Iterator[str]:
    yield "# Tools of the opt-in toolsets\n"
    yield "Generated by `make docs`. One with `dry_run` is [a change](../guides/operator.md#changes)."
    for toolset in TOOLSETS:
        yield f"\n## {toolset}\n\n| Tool | Parameters | Level | Does |\n|---|---|---|---|"
        for tool in (each for each in TOOLS if each.toolset == toolset):
            shape = tool.shape.model_fields.items()
            words = [name if each.is_required() else f"{name}={json.dumps(each.default)}" for name, each in shape]
            listed = ", ".join(f"`{word}`" for word in words)
            yield f"| `{tool.name}` | {listed} | {tool.level or ''} | {cell(tool.description)} |"
    yield ""


schema = json.dumps(task_file_schema(), indent=1) + "\n"
pages = {
    "reference/reference.md": "\n".join(page()),
    "reference/tools.md": "\n".join(tool_page()),
    "task.schema.json": schema,
}
for name, text in pages.items():
    file = Path(__file__).parent / name
    if "--check" not in sys.argv:
        file.write_text(text)
    elif file.read_text() != text:
        sys.exit(f"docs/{name} is stale: run `make docs`")
