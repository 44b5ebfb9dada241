"""Whether the hub, or else some satellite, could run a task for this caller."""

from dataclasses import replace
from typing import NamedTuple

from keryx.hub._kit import Kit
from keryx.model.demand import Demand
from keryx.model.errors import Forbidden, InvalidInput, KeryxError
from keryx.model.principal import Principal
from keryx.model.satellite import HUB, RunnerOffer
from keryx.model.snapshot import Toolchain
from keryx.model.task import DEFAULT_RUNNER, TaskSpec
from keryx.runners import Assignment, installed_agent
from keryx.store._fleet import list_satellites


def may_leave_sandbox(kit: Kit, principal: Principal) -> bool:
    return principal.local or kit.config.allow_unsandboxed


class NotHere(NamedTuple):
    """Why the hub cannot run a task, if it cannot. The fields are those of `Work`."""

    not_here: str | None = None
    members_only: bool = False


def why_not_here(kit: Kit, principal: Principal, project: str, spec: TaskSpec, worker: Assignment | None) -> NotHere:
    """Raises if no satellite could run it either. With `worker`, the runner's program and profile are looked for."""
    demand = Demand.stated(spec, may_leave_sandbox=may_leave_sandbox(kit, principal))
    if (spec.in_place and spec.satellite not in (None, HUB)) or (demand.satellite == HUB and spec.labels):
        raise InvalidInput("a task cannot both work on the hub and ask for a satellite or for labels")
    if demand.asks_for_a_satellite:
        _require_a_satellite(kit, principal, project, demand)
        return NotHere("the task asks for a satellite")
    try:
        _admit_here(kit, principal, spec, worker)
    except KeryxError as refusal:
        members_only = spec.runner in kit.config.runners and not _lacks_profile(kit, worker)
        with kit.store.read() as reader:
            able = [
                seen.satellite for seen in list_satellites(reader, project) if demand.lack_of(seen.satellite) is None
            ]
        if not able:
            raise
        if members_only and all(each.authority == "guest" for each in able):
            hint = f"{able[0].name} could run it, but a guest gets only tasks that name it: --satellite {able[0].name}"
            raise type(refusal)(f"{refusal}. The satellite {hint}") from None
        _admit_checks(kit, principal)
        return NotHere(str(refusal), members_only)
    return NotHere()


def _lacks_profile(kit: Kit, worker: Assignment | None) -> bool:
    if worker is None or worker.profile is None:
        return False
    try:
        return worker.profile not in kit.runners.profiles(replace(worker, profile="default"))
    except KeryxError:
        return False


def chosen_runner(kit: Kit, spec: TaskSpec, toolchain: Toolchain) -> str:
    """The runner that `spec` names, or else the default."""
    if spec.runner != DEFAULT_RUNNER or DEFAULT_RUNNER in kit.config.runners:
        return spec.runner
    needs_hermes = spec.profile is not None or spec.toolsets is not None or bool(spec.skills)
    name, runners = kit.config.default_runner, kit.config.runners
    if name and not (needs_hermes and name in runners and runners[name].kind != "hermes"):
        return name
    is_elsewhere = bool(spec.labels) or spec.satellite not in (None, HUB)
    return "hermes" if needs_hermes or is_elsewhere else installed_agent(kit.config, toolchain.path) or "hermes"


def admit_runner(kit: Kit, principal: Principal, name: str) -> None:
    if kit.runners.get(name).config.is_remote:
        _admit_checks(kit, principal)
    elif not kit.runners.is_isolated(name) and not may_leave_sandbox(kit, principal):
        raise _unsandboxed(kit.sandbox.problem or f'the runner `{name}` has `isolation = "none"`')


def known_runner(kit: Kit, project: str, name: str) -> RunnerOffer:
    """The hub's of that name, or else a satellite's."""
    if name not in kit.config.runners:
        with kit.store.read() as reader:
            offers = [seen.satellite.offer for seen in list_satellites(reader, project)]
        for offer in (each for each in offers if each and name in each.runners):
            return offer.runners[name]
    return kit.offer_of(name)


def _admit_here(kit: Kit, principal: Principal, spec: TaskSpec, worker: Assignment | None) -> None:
    admit_runner(kit, principal, spec.runner)
    runner = kit.offer_of(spec.runner)
    for name in ("profile", "toolsets"):
        if getattr(spec, name) is not None and runner.kind != "hermes":
            raise InvalidInput(f"`{name}` is for Hermes, and the runner `{spec.runner}` is not Hermes")
    if spec.model is not None and runner.kind in ("command", "acp", "a2a"):
        raise InvalidInput(f"`model`: Keryx cannot set the model of `{spec.runner}`; set it in that agent's settings")
    for name in ("read_only", "never_ask"):
        if getattr(spec, name) and not runner.isolated:
            raise InvalidInput(f"`{name}` needs the sandbox, and the runner `{spec.runner}` has none here")
    if worker:
        kit.runners.get(spec.runner).prepare(worker)


def _require_a_satellite(kit: Kit, principal: Principal, project: str, demand: Demand) -> None:
    _admit_checks(kit, principal)
    lacks = _lacks(kit, project, demand)
    if demand.satellite and demand.satellite not in lacks:
        known = f"these have: {', '.join(list(lacks)[:10])}" if lacks else "`keryx satellite` starts one"
        raise InvalidInput(f"`satellite`: none named {demand.satellite} has connected to this project; {known}")
    if None not in lacks.values():
        reasons = [f"{name}: {lack}" for name, lack in lacks.items() if demand.satellite in (None, name)]
        raise InvalidInput(f"no satellite can run this ({'; '.join(reasons[:5]) or 'none has connected'})")


def _lacks(kit: Kit, project: str, demand: Demand) -> dict[str, str | None]:
    with kit.store.read() as reader:
        return {seen.satellite.name: demand.lack_of(seen.satellite) for seen in list_satellites(reader, project)}


def _admit_checks(kit: Kit, principal: Principal) -> None:
    """They run on the hub, wherever the agent does."""
    if kit.sandbox.problem and not may_leave_sandbox(kit, principal):
        raise _unsandboxed(kit.sandbox.problem)


def _unsandboxed(why: str) -> Forbidden:
    return Forbidden(
        f"this would run without a sandbox ({why}); a token needs `allow_unsandboxed = true` in config.toml"
    )
