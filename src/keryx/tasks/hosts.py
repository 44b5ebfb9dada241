"""Choosing a task's runner, and checking that the hub itself could run it for this caller."""

from keryx.core.errors import Forbidden, InvalidInput
from keryx.core.principals import Principal, Toolchain
from keryx.runners.pool import Runners, installed_agent
from keryx.runners.protocol import Assignment
from keryx.tasks.placement import HUB, RunnerOffer
from keryx.tasks.services import TaskServices
from keryx.tasks.spec import DEFAULT_RUNNER, TaskSpec


def may_leave_sandbox(services: TaskServices, principal: Principal) -> bool:
    return principal.local or services.config.allow_unsandboxed


def chosen_runner(services: TaskServices, spec: TaskSpec, toolchain: Toolchain) -> str:
    """The runner that `spec` names, or else the default."""
    if spec.runner != DEFAULT_RUNNER or DEFAULT_RUNNER in services.config.runners:
        return spec.runner
    needs_hermes = spec.profile is not None or spec.toolsets is not None or bool(spec.skills)
    name, runners = services.config.default_runner, services.config.runners
    if name and not (needs_hermes and name in runners and runners[name].kind != "hermes"):
        return name
    is_elsewhere = bool(spec.labels) or spec.satellite not in (None, HUB)
    return "hermes" if needs_hermes or is_elsewhere else installed_agent(services.config, toolchain.path) or "hermes"


def require_usable_runner(services: TaskServices, principal: Principal, name: str) -> None:
    if services.runners.get(name).config.is_remote:
        require_a_sandbox_for_checks(services, principal)
    elif not services.runners.is_isolated(name) and not may_leave_sandbox(services, principal):
        raise _unsandboxed(services.sandbox.problem or f'the runner `{name}` has `isolation = "none"`')


def require_runnable_here(
    services: TaskServices, principal: Principal, spec: TaskSpec, worker: Assignment | None
) -> None:
    require_usable_runner(services, principal, spec.runner)
    runner = offer_of(services.runners, spec.runner)
    for name in ("profile", "toolsets"):
        if getattr(spec, name) is not None and runner.kind != "hermes":
            raise InvalidInput(f"`{name}` is for Hermes, and the runner `{spec.runner}` is not Hermes")
    if spec.model is not None and runner.kind in ("command", "acp", "a2a"):
        raise InvalidInput(f"`model`: Keryx cannot set the model of `{spec.runner}`; set it in that agent's settings")
    for name in ("read_only", "never_ask"):
        if getattr(spec, name) and not runner.isolated:
            raise InvalidInput(f"`{name}` needs the sandbox, and the runner `{spec.runner}` has none here")
    if worker:
        services.runners.get(spec.runner).prepare(worker)


def require_a_sandbox_for_checks(services: TaskServices, principal: Principal) -> None:
    """They run on the hub, wherever the agent does."""
    if services.sandbox.problem and not may_leave_sandbox(services, principal):
        raise _unsandboxed(services.sandbox.problem)


def _unsandboxed(why: str) -> Forbidden:
    return Forbidden(
        f"this would run without a sandbox ({why}); a token needs `allow_unsandboxed = true` in config.toml"
    )


def offer_of(runners: Runners, name: str) -> RunnerOffer:
    return RunnerOffer.of(runners.get(name).config, isolated=runners.is_isolated(name))
