"""Commands that set up the gate and test its policy. They need no hub."""

import json
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from keryx.actions.records import Decision
from keryx.app.config import open_store, read_config
from keryx.cli.output import EXIT_FAILED, AsJson, print_answer, print_text, read_secret, unlocked
from keryx.core.documents import read_record, validate
from keryx.core.errors import InvalidInput
from keryx.core.home import Home
from keryx.core.principals import DEFAULT_PROJECT, Principal

EXIT_OF_DECISION: dict[Decision, int] = {"allow": 0, "deny": 1, "needs_approval": 3}
policy = App(name="policy", help="Try the policy in policy.cedar.")
passphrase = App(name="passphrase", help="Require a passphrase to decide or to make tokens from this user's shell.")


@policy.command
def check(
    proposal: Annotated[str | None, Parameter(help="A file with a proposal, or SYSTEM.OPERATION.")] = None,
    parameters: Annotated[str, Parameter(help="For SYSTEM.OPERATION: its parameters, as JSON.")] = "{}",
    /,
    *,
    receipt: str | None = None,
    asker: str = "local-agent",
    project: str = DEFAULT_PROJECT,
    task: str | None = None,
    as_json: AsJson = False,
) -> int:
    """Validate the policy, or try a proposal without running it. Exits 0 for allow, 1 for deny, 3 for approval.

    Args:
        receipt: The receipt that the proposal names.
        asker: The principal who proposes it.
        project: That principal's project.
        task: Propose as the agent of this task.
    """
    from keryx.access.queries import get_principal
    from keryx.actions.operations import ActionPropose
    from keryx.app.gate import build_gate
    from keryx.core.documents import parse_document
    from keryx.core.redaction import Redactor
    from keryx.sandbox.sandbox import Sandbox
    from keryx.satellites.queries import is_guest
    from keryx.tasks.gate_facts import TaskJudge
    from keryx.tasks.queries import find_task
    from keryx.verify.receipts import Signer
    from keryx.verify.request import VerifierResources

    home = Home.from_environment()
    sandbox = Sandbox(home, config := read_config(home))
    gate = build_gate(home, config, sandbox)
    if proposal is None:
        return _report_problems(gate.problems(), len(gate.policy()), as_json)
    if Path(proposal).exists() or "/" in proposal or proposal.endswith((".json", ".yaml", ".yml")):
        request = read_record(ActionPropose, Path(proposal))
    else:
        system, _, operation = proposal.partition(".")
        given = parse_document(parameters.encode(errors="replace"), "the parameters", ".json")
        effect = {"target_system": system, "operation": operation, "parameters": given}
        request = validate(ActionPropose, {"action": effect})
    resources = VerifierResources(home, sandbox, Redactor(), "cli-")
    with open_store(home).read() as reader:
        who = get_principal(reader, project, asker) or Principal(name=asker, role="agent", project=project)
        if task:
            who = Principal.of_task((found := find_task(reader, task, None)).id, found.project)
        judge = TaskJudge(gate, config, resources.redactor, Signer(resources).own_receipt, is_guest)
        ruling = judge.proposal(reader, who, request.action, receipt or request.receipt).ruling
    people = f", by {ruling.approvers} people" * (ruling.approvers > 1)
    words = "\n  ".join([ruling.decision + people, *ruling.reasons])
    print_answer(as_json, ruling.model_dump(exclude={"broken"}), words)
    return EXIT_OF_DECISION[ruling.decision]


def _report_problems(problems: list[str], rules: int, as_json: bool) -> int:
    lines = problems or [f"The policy is valid. It has {rules} rule{'s' * (rules != 1)}."]
    print_answer(as_json, {"valid": not problems, "problems": problems}, *lines)
    return 1 if problems else 0


def upstream(name: str, /, *, as_json: AsJson = False) -> int:
    """Print the settings that put an upstream MCP server's tools behind the gate. Keep those that agents may ask for.

    Args:
        name: An entry of [upstreams] in config.toml.
    """
    import tomlkit

    from keryx.actions.actuators import upstream_actions

    upstreams = read_config(Home.from_environment()).upstreams
    if name not in upstreams:
        raise InvalidInput(f"there is no [upstreams.{name}] in config.toml")
    settings = {"actions": {name: (tools := upstream_actions(name, upstreams[name]))}}
    print_text(json.dumps(settings, indent=2) + "\n" if as_json else tomlkit.dumps(settings))
    return 0 if tools else EXIT_FAILED


@passphrase.command(name="set")
def set_it() -> None:
    """Set or change the passphrase. It is read from the terminal, or as lines of standard input."""
    from keryx.access.sign_in import end_owners_sessions, set_passphrase

    home = unlocked(Home.from_environment())
    new = read_secret("New passphrase: ")
    if read_secret("The same again: ") != new:
        raise InvalidInput("the new passphrase must be given twice, and the two differ")
    set_passphrase(home, new)
    end_owners_sessions(open_store(home))
    print("The passphrase is set. Tokens made earlier keep their roles; see `keryx token list`.")


@passphrase.command
def clear() -> None:
    """Remove the passphrase."""

    unlocked(Home.from_environment()).passphrase.unlink(missing_ok=True)
    print("There is no passphrase now.")
