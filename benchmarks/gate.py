"""A policy decision at 50 rules, a person's yes to Hermes going on, and a hub at rest with 1,000 waiting approvals."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cedarpy
import psutil

from keryx.actions.records import Effect, PolicyQuestion
from keryx.app.config import read_config
from keryx.app.gate import build_gate
from keryx.core.home import Home
from keryx.core.principals import Principal
from keryx.sandbox.sandbox import Sandbox
from tests.support.gate import ASK_IN_A_COPY_TOO, Desk
from tests.support.machine import Machine, script, terminal
from tests.support.scripted_model import ScriptedModel

RULES, WAITING, IDLE_SECONDS, ROUNDS = 50, 1_000, 30, 15


def median_ms(work: Callable[[], object], times: int = 2_000) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(times)) * 1e3


def decisions(desk: Desk) -> None:
    """Every rule applies to the action, so each condition is evaluated."""
    scope = '(principal, action == Action::"shop.deploy", resource)'
    effects = ["permit", "forbid", '@outcome("ask") forbid']
    text = "\n".join(
        f'{effects[n % 3]} {scope} when {{ context.parameters.version like "{n}.*" }};' for n in range(RULES)
    )
    desk.policy(text)
    config = read_config(home := Home(desk.hub.home))
    gate, asker = (
        build_gate(home, config, Sandbox(home, config)),
        Principal(name="robot", role="agent", project="default"),
    )
    effect = Effect(target_system="shop", operation="deploy", parameters={"version": "48.1"})
    question = PolicyQuestion(principal=asker, effect=effect)
    request = {"principal": 'P::"a"', "action": 'Action::"shop.deploy"', "resource": 'S::"shop"'}
    request, policies = request | {"context": {"parameters": effect.parameters}}, cedarpy.PolicySet.from_str(text)
    assert gate.rule_on(question).decision == "allow" and cedarpy.is_authorized(request, policies, []).allowed
    whole, bare = (
        median_ms(lambda: gate.rule_on(question)),
        median_ms(lambda: cedarpy.is_authorized(request, policies, [])),
    )
    print(
        f"policy decision at {RULES} rules: {whole:.2f} ms, target under 1 (Cedar alone, with no schema: {bare:.2f} ms)"
    )
    home.policy.unlink()


def resumption(desk: Desk) -> None:
    """From sending the decision to the clock as the approved command reads it."""
    desk.policy(ASK_IN_A_COPY_TOO)
    held = [terminal(f"date +%s.%N >> started; rm -rf build-{number}") for number in range(ROUNDS + 1)]
    task, sent = desk.submit(script([*held, {"say": "Done."}]), runner="hermes", max_attempts=1), []
    for _ in held:
        (action,) = desk.waiting()
        time.sleep(0.3)
        sent.append(time.time())
        desk.decide(action)
    added = [line for line in desk.hub.evidence(desk.ended(task), "diff").splitlines() if line[:2] == "+1"]
    # The first command also starts Hermes's shell.
    times = [(float(line) - moment) * 1e3 for line, moment in zip(added, sent, strict=True)][1:]
    trip = median_ms(lambda: desk.get(action), 200)
    print(
        f"decision to the command running: {statistics.median(times):.0f} ms ({min(times):.0f} to {max(times):.0f}), ",
        end="",
    )
    print(f"target under 100 (one request to the hub: {trip:.1f} ms)")


def idle_percent(desk: Desk) -> float:
    hub = psutil.Process(desk.hub.address["pid"])
    time.sleep(3)
    return hub.cpu_percent(IDLE_SECONDS)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine(Path(folder).resolve())
        ScriptedModel().in_background().write_hermes_home(machine.hermes_home)
        try:
            desk = Desk(machine.start(), machine.root)
            decisions(desk)
            empty = idle_percent(desk)
            resumption(desk)
            for _ in range(WAITING):
                desk.propose()
            assert desk.inbox()["total_actions"] == WAITING
            full = idle_percent(desk)
            print(f"idle with {WAITING:,} waiting: {full:.1f}% of a core, target under 2 (with none: {empty:.1f}%)")
        finally:
            machine.stop()


if __name__ == "__main__":
    main()
