"""The `[actions]` and `[upstreams]` of config.toml."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from keryx.core.errors import InvalidInput
from keryx.core.records import Line, Lines, Name, Record, Url, VariableName
from keryx.core.variables import program_environment
from keryx.runners.command import PluginRunnerConfig
from keryx.runners.registry import RunnerPoolSettings
from keryx.sandbox.plugin_records import Plugin, PluginConfig, PluginOffer

MAX_EXPIRY_SECONDS = 30 * 86_400
Argv = Annotated[tuple[str, ...], Field(min_length=1)]
_OF_AN_ACTION = ("env", "pass_env", "timeout_seconds", "projects")


class _Program(Record):
    command: Argv | None = None
    """A program and its fixed arguments. No shell reads them."""
    env: dict[VariableName, str] = {}
    """Its variables. `${NAME}` is taken from the hub's environment."""
    pass_env: Lines = ()
    """Variables handed on from the hub's environment."""

    def environment(self) -> dict[str, str]:
        return program_environment(self.env, self.pass_env)


class UpstreamConfig(_Program):
    """An MCP server whose tools are reached only through the gate."""

    url: Url | None = None
    """Its Streamable HTTP endpoint, in place of `command`."""
    headers: dict[str, str] = {}
    """`${NAME}` is taken from the hub's environment."""

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either `command` or `url`")
        return self


class HttpRequestConfig(Record):
    url: Url
    """`{name}` in its path or query takes a parameter, and `${NAME}` a variable of the hub."""
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    headers: dict[str, str] = {}
    """`${NAME}` is taken from the hub's environment."""
    body: Literal["parameters", "snapshot"] = "parameters"
    """The other parameters as JSON (for GET, as the query), or the receipt's snapshot as a tar file."""

    @model_validator(mode="after")
    def _fixed_host(self) -> Self:
        if re.search(r"(?<!\$)\{", re.split(r"[/?]", self.url)[2]):
            raise ValueError("a parameter cannot choose the host")
        return self


class ActionConfig(_Program):
    description: str = Field("", max_length=2_000)
    """What agents and approvers are told that it does."""
    parameters: dict[str, JsonValue] = {}
    """A JSON Schema for an object. It is closed: a key that it does not declare is denied."""
    http: HttpRequestConfig | None = None
    upstream: Name | None = None
    """An entry of `[upstreams]`."""
    tool: Line | None = None
    """The upstream's tool. The default is the operation's name."""
    timeout_seconds: float = Field(600, gt=0, le=86_400)
    """After this the outcome is `unknown`."""
    approvers: int = Field(1, ge=1, le=2)
    """How many people must approve, when any must."""
    expires_seconds: float = Field(86_400, gt=0, le=MAX_EXPIRY_SECONDS)
    """How long it waits for them."""
    editable: Lines | None = None
    """The parameters that an approver may change. The default is all."""
    projects: Lines | None = None
    """The projects that may ask for it. The default is all."""
    read_only: bool = False
    """It has no side effect: it runs unless a rule of the policy is against it, and a repeat runs again."""

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if [self.command, self.http, self.upstream].count(None) != 2:
            raise ValueError("give exactly one of `command`, `http` and `upstream`")
        properties = self.parameters.get("properties", {})
        if self.parameters.get("type", "object") != "object" or not isinstance(properties, dict):
            raise ValueError("`parameters` must be the JSON Schema of an object")
        if self.parameters.keys() - {"type", "required", "description"} and "properties" not in self.parameters:
            raise ValueError('`parameters` needs `properties`, as in { type = "object", properties = { ... } }')
        if unknown := set(self.editable or ()) - properties.keys():
            raise ValueError(f"`editable` names `{min(unknown)}`, which is not a parameter")
        required = self.parameters.get("required")
        for name in re.findall(r"(?<!\$)\{(\w+)\}", self.http.url if self.http else ""):
            if not isinstance(required, list) or name not in required:
                raise ValueError(f"the URL names `{name}`, which is not a required parameter")
        return self


def tool_name(system: str, operation: str) -> str:
    return f"action_{system}_{operation}".replace("-", "_")


def distinct_tools(actions: dict[str, dict[str, ActionConfig]]) -> dict[str, dict[str, ActionConfig]]:
    tools = [tool_name(system, operation) for system, operations in actions.items() for operation in operations]
    if clash := next((name for name in tools if tools.count(name) > 1), None):
        raise ValueError(f"two actions would both be the tool {clash}")
    if long := next((name for name in tools if len(name) > 64), None):
        raise ValueError(f"the tool name {long} is longer than the 64 characters that clients take")
    return actions


def closed(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return the schema with undeclared keys forbidden. A nested object may say otherwise."""
    return {**_close_nested({"properties": {}, **schema}), "type": "object", "additionalProperties": False}


def _close_nested(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    inner = {name: _close_nested(schema[name]) for name in ("items", "additionalProperties") if name in schema}
    for name in ("properties", "$defs", "definitions"):
        if isinstance(schema.get(name), dict):
            inner[name] = {key: _close_nested(each) for key, each in schema[name].items()}
    for name in ("anyOf", "oneOf"):
        if isinstance(schema.get(name), list) and "properties" not in schema:
            inner[name] = [_close_nested(each) for each in schema[name]]
    return ({"additionalProperties": False} if "properties" in schema else {}) | schema | inner


class PluginAction(ActionConfig):
    plugin: Plugin
    offer: PluginOffer


def action_of(plugin: Plugin, offer: PluginOffer) -> ActionConfig:
    fields = {name: getattr(plugin.settings, name) for name in _OF_AN_ACTION}
    fields |= {name: getattr(offer, name) for name in ("description", "parameters", "read_only", "approvers")}
    if offer.upstream_tool:
        return ActionConfig.model_construct(upstream=plugin.name, tool=offer.upstream_tool, **fields)
    return PluginAction.model_construct(plugin=plugin, offer=offer, **fields)


class ActionSettings(RunnerPoolSettings):
    actions: dict[Name, dict[Name, ActionConfig]] = {}
    upstreams: dict[Name, UpstreamConfig] = {}
    built_in_systems: ClassVar[tuple[str, ...]] = ("hermes",)

    @field_validator("actions")
    @classmethod
    def _has_usable_names(cls, actions: dict[str, dict[str, ActionConfig]]) -> dict[str, dict[str, ActionConfig]]:
        if reserved := actions.keys() & cls.built_in_systems:
            raise ValueError(f"the target system `{min(reserved)}` is built in; choose another name")
        return distinct_tools(actions)

    def with_plugin(self, plugin: Plugin) -> Self:
        """Return the config with a plugin's tools as actions, and with its runners.

        What config.toml itself declares stays.
        """
        plugin = plugin.changed(settings=self.plugins.get(plugin.name) or PluginConfig())
        if plugin.origin == "upstream" and plugin.name not in self.upstreams:
            raise InvalidInput(f"there is no [upstreams.{plugin.name}] in config.toml")
        tools = {each.name: action_of(plugin, each) for each in plugin.of_kind("tool", "actuator")}
        actions = self.actions | ({plugin.name: tools | self.actions.get(plugin.name, {})} if tools else {})
        try:
            self._has_usable_names(actions)
        except ValueError as error:
            raise InvalidInput(str(error)) from None
        runners = {
            f"{plugin.name}.{each.name}": PluginRunnerConfig.of(plugin, each) for each in plugin.of_kind("runner")
        }
        config = self.model_copy(update={"actions": actions, "runners": runners | self.runners})
        config._enabled = {**self._enabled, plugin.name: plugin}
        return config

    @model_validator(mode="after")
    def _names_known_upstreams(self) -> Self:
        for system, operations in self.actions.items():
            for operation, action in operations.items():
                if action.upstream and action.upstream not in self.upstreams:
                    raise ValueError(f"`actions.{system}.{operation}`: there is no [upstreams.{action.upstream}]")
        return self
