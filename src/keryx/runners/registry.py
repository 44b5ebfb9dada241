"""The kinds of runner, and the `[runners]` of config.toml. See docs/internals/adding-a-runner.md."""

import operator
from functools import reduce
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from keryx.core.records import Line
from keryx.runners.settings import BuiltInSettings, ReviewerConfig, RunnerSettings
from keryx.sandbox.settings import SandboxSettings

_REGISTERED = (
    "keryx.runners.command:CommandRunnerConfig",
    "keryx.runners.hermes:HermesRunnerConfig",
    "keryx.runners.codex:CodexRunnerConfig",
    "keryx.runners.claude:ClaudeRunnerConfig",
    "keryx.runners.opencode:OpenCodeRunnerConfig",
    "keryx.runners.acp:AcpRunnerConfig",
    "keryx.runners.a2a:PeerRunnerConfig",
)
RUNNER_KINDS: dict[str, type[RunnerSettings]] = {
    get_args(each.model_fields["kind"].annotation)[0]: each for each in map(resolve_name, _REGISTERED)
}
"""Each kind's settings class, by its `kind` in config.toml."""
BUILT_IN = {kind: each for kind, each in RUNNER_KINDS.items() if issubclass(each, BuiltInSettings)}

if TYPE_CHECKING:
    RunnerConfig = RunnerSettings
else:
    RunnerConfig = Annotated[reduce(operator.or_, RUNNER_KINDS.values()), Field(discriminator="kind")]


def _with_kinds(runners: object) -> object:
    """Fill in the `kind` of each built-in runner's table."""
    if not isinstance(runners, dict):
        return runners
    expected = {kind: runners.get(kind, {}) for kind, each in BUILT_IN.items() if each.is_expected}
    return {
        name: {"kind": name, **table} if name in BUILT_IN and isinstance(table, dict) else table
        for name, table in (runners | expected).items()
    }


def _with_built_in(runners: dict[str, RunnerSettings]) -> dict[str, RunnerSettings]:
    return runners | {kind: each.model_validate({}) for kind, each in BUILT_IN.items() if kind not in runners}


RunnerConfigs = Annotated[dict[str, RunnerConfig], BeforeValidator(_with_kinds), AfterValidator(_with_built_in)]


class RunnerPoolSettings(SandboxSettings):
    runners: RunnerConfigs = Field({}, validate_default=True)
    default_runner: Line | None = None
    """For tasks that name none. Without it, the first that is installed of hermes, claude, codex and opencode."""
    warm_agents: int = Field(2, ge=0, le=32)
    """How many idle Hermes processes to keep, for the workspaces and profiles last used."""
    reviewers: dict[str, ReviewerConfig] = {}

    @property
    def withheld_variables(self) -> set[str]:
        """The variables that hold peers' tokens."""
        return {name for each in self.runners.values() for name in each.withheld_variables}

    @model_validator(mode="after")
    def _passes_no_token_of_a_peer(self) -> Self:
        passed = {*self.pass_env, *(name for each in self.runners.values() for name in each.pass_env)}
        if tokens := passed & self.withheld_variables:
            raise ValueError(f"`pass_env` names {min(tokens)}, a peer's token, which no agent or check may have")
        return self
