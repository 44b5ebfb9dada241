"""Setting up the gate: the built-in actions of every package, its credentials, and how they could leak."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from keryx.actions.gate import Gate
from keryx.actions.settings import ActionConfig, UpstreamConfig
from keryx.app.config import Config
from keryx.compat.hitly import DECLARATION
from keryx.core.errors import KeryxError
from keryx.core.home import Home
from keryx.core.variables import expanded, variables_in
from keryx.extras.declarations import extra_declarations
from keryx.landing.approval import LAND
from keryx.runners.protocol import runner_class
from keryx.sandbox.sandbox import Sandbox

_SECRET_NAME = re.compile(r"key|token|secret|pass|auth|credential|cookie|signature|dsn|_pat$|_pw$", re.IGNORECASE)
_IN_URL = re.compile(r"://[^/@\s]*:([^/@\s]+)@|[?&][\w-]*(?:key|token|secret|sig)[\w-]*=([^&#{]+)", re.IGNORECASE)


def build_gate(home: Home, config: Config, sandbox: Sandbox) -> Gate:
    return Gate(home, config, sandbox, [DECLARATION, LAND, *extra_declarations(config)])


def actuator_secrets(config: Config) -> dict[str, str]:
    """Map each secret value to the name under which config.toml gives it."""
    holders: list[ActionConfig | UpstreamConfig] = [*config.upstreams.values()]
    holders += [each for operations in config.actions.values() for each in operations.values()]
    settings: list[tuple[str, str]] = []
    for holder in holders:
        settings += [*holder.env.items(), *((name, f"${{{name}}}") for name in holder.pass_env)]
        request = holder if isinstance(holder, UpstreamConfig) else holder.http
        settings += [*request.headers.items(), ("url", request.url or "")] if request else []
    for plugin in config.plugins.values():
        settings += [*plugin.env.items(), *((name, f"${{{name}}}") for name in plugin.pass_env)]
    settings += [("secret", each.secret) for each in config.webhooks.values()]
    settings += [("url", each.url) for each in config.webhooks.values()]
    settings += [("token", each.token) for each in config.forges.values() if each.token]
    settings += [("notification secret", url) for url in config.notify.urls]
    return {value: name for key, text in settings for name, value in _secrets_in(key, text) if value}


def _secrets_in(name: str, text: str) -> Iterator[tuple[str, str]]:
    yield from ((variable, os.environ.get(variable, "")) for variable in variables_in(text))
    with contextlib.suppress(KeryxError):
        value = expanded(text)
        yield from ((name, password or key) for password, key in _IN_URL.findall(value))
        if _SECRET_NAME.search(name) and not variables_in(text):
            yield name, re.sub(r"(?i)^(bearer|basic|token) +", "", value)


def exposures(config: Config, hermes_home: Path) -> Iterator[str]:
    """Describe each place where an agent could read an actuator's credential, and so go round the gate."""
    secrets = {value: name for value, name in actuator_secrets(config).items() if len(value) >= 8}
    declared = [each for operations in config.actions.values() for each in operations.values()]
    names = {name for each in (*declared, *config.upstreams.values()) for name in each.pass_env}
    names |= {name for name in secrets.values() if name.isupper()}
    places: dict[str, Mapping[str, str]] = {"`pass_env`, for the checks": _passed(config.pass_env)}
    for name, runner in config.runners.items():
        places[f"the variables of the runner `{name}`"] = _passed(runner.pass_env) | runner.env
        places |= runner_class(runner).reachable_credentials(name, runner, hermes_home)
        if runner.works_on_host and declared:
            yield f'the runner `{name}` has `isolation = "none"`, so its agent can read every actuator\'s credentials'
    for place, variables in places.items():
        found = {name for value, name in secrets.items() if any(value in each for each in variables.values())}
        for name in sorted(found | (names & variables.keys())):
            yield f"{name}, a credential of the gate, is also in {place}"


def lacks(config: Config) -> Iterator[str]:
    """Describe what would make an approved action fail before it starts, as far as this process's environment shows."""
    holders: dict[str, ActionConfig | UpstreamConfig] = {
        f"upstream {name}": each for name, each in config.upstreams.items()
    }
    holders |= {f"{system}.{name}": each for system, named in config.actions.items() for name, each in named.items()}
    for name, holder in holders.items():
        if holder.command and not shutil.which(holder.command[0]):
            yield f"{name} runs `{holder.command[0]}`, which is not a program"
        for variable in {
            *holder.pass_env,
            *variables_in(holder.model_dump_json(include={"env", "url", "headers", "http"})),
        } - os.environ.keys():
            yield f"{name} needs ${variable}, which is not set here"


def _passed(names: tuple[str, ...]) -> dict[str, str]:
    return {name: os.environ.get(name, "") for name in names}
