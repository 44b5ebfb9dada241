"""Commands that need no hub."""

import importlib
import json
import threading
from functools import partial
from pathlib import Path

from keryx.cli._output import EXIT_OF_VERDICT, AsJson, print_json
from keryx.cli._task_file import Repeated, combine
from keryx.model.checks import Require
from keryx.model.claims import Audit
from keryx.model.errors import InvalidInput
from keryx.model.home import Home
from keryx.model.receipt import Receipt
from keryx.model.redaction import Redactor
from keryx.model.snapshot import Toolchain
from keryx.model.verdict import Judgement
from keryx.sandbox import Sandbox
from keryx.snapshots import Exchange
from keryx.verify import (
    Bench,
    Case,
    Consult,
    Signer,
    judge_working_tree,
    markdown_summary,
    open_receipt,
)

_EXIT_OF_ASSESSMENT = {"supported": 0, "no_claim": 0, "contradicted": 1, "unproven": 3}


def verify(
    folder: Path | None = None,
    /,
    *,
    base: str = "HEAD",
    check: Repeated = None,
    require: Require | None = None,
    setup: Repeated = None,
    may_change: Repeated = None,
    known_failure: Repeated = None,
    network: bool = False,
    transcript: Path | None = None,
    file: Path | None = None,
    receipt: Path | None = None,
    summary: Path | None = None,
    as_json: AsJson = False,
) -> int:
    """Judge the working tree of a git repository against a base commit.

    Args:
        folder: The default is the current one.
        base: The commit that the work started from.
        check: A command that must pass. Can be repeated.
        require: `proof`, the default, needs a test or check that fails without the change. `no-regression` needs only
            that nothing broke.
        setup: A command to run before the checks, with network. Can be repeated.
        may_change: A glob of existing tests or test configuration that the change may alter.
        known_failure: A test that fails already and may go on failing.
        network: Give the checks the network.
        transcript: The agent's transcript, whose report is then held against the evidence.
        file: A task file with the goal and other kinds of check.
        receipt: Also write the signed receipt here.
        summary: Write a Markdown summary for a pull request here.
    """
    flags = {"checks": check, "setup": setup, "may_change": may_change, "known_failures": known_failure}
    spec = combine(file, {**flags, "require": require, "network": network or None}, needs_goal=False)
    if spec.tasks:
        raise InvalidInput(f"{file} is a mission, which `keryx run --file` runs")
    workspace, bench = Path(folder or spec.workspace or ".").resolve(), local_bench()
    threading.Thread(target=_load_ahead, args=(as_json,), daemon=True).start()
    log = None
    if transcript:
        from keryx.transcripts import read_transcript

        log = read_transcript(transcript)
    judgement, digest = judge_working_tree(
        bench,
        workspace,
        base,
        spec,
        goal="" if spec.goal == "-" else spec.goal,
        transcript=log,
        leave_out=[path.resolve() for path in (transcript, file, receipt, summary) if path],
        reviewers=partial(_reviewers, bench),
    )
    if receipt:
        receipt.write_bytes(bench.blobs.get(digest))
    if summary and (issued := open_receipt(bench.blobs.get(digest), Signer(bench).public_key)):
        summary.write_text(markdown_summary(issued, digest))
    judgement = Judgement.model_validate(bench.redactor.json(judgement.model_dump(mode="json")))
    if as_json:
        print_json(judgement.model_dump(mode="json") | {"receipt": digest})
    else:
        from keryx.cli._render import show_judgement

        show_judgement(judgement, str(receipt or f"keryx receipt show {digest}"))
    return EXIT_OF_VERDICT[judgement.verdict]


def audit(transcript: Path, /, *, session: str | None = None, atif: Path | None = None, as_json: AsJson = False) -> int:
    """Grade the claims of an agent's report against its own transcript, with no model.

    Args:
        transcript: From Hermes (an export or state.db), Claude Code, Codex or OpenCode, or ATIF.
        session: Which session, in a file that holds several. The default is the newest.
        atif: Also write the transcript here, as ATIF.
    """
    from keryx.transcripts import read_transcript, to_atif
    from keryx.verify import claims

    log = read_transcript(transcript, session)
    graded = Audit.model_validate(Redactor().json(claims.audit(log).model_dump(mode="json")))
    if atif:
        atif.write_text(json.dumps(to_atif(log), indent=2))
    if as_json:
        print_json(graded)
    else:
        from keryx.cli._render import show_audit

        show_audit(graded)
    return _EXIT_OF_ASSESSMENT[graded.assessment]


def _load_ahead(as_json: bool) -> None:
    """What is needed after the checks is loaded while git and the checks run."""
    for shape in (Judgement, Receipt):
        shape.model_rebuild()
    if not as_json:
        importlib.import_module("keryx.cli._render")


def local_bench(*, shared: bool = False) -> Bench:
    """`shared` also reaches what the other hubs on its database have stored, and their signing key."""
    home = Home.from_environment()
    config, exchange = home.read_config(), None
    if shared and config.database_url:
        from keryx.store import Store

        exchange = Exchange(home.folder("snapshots"), shelf) if (shelf := Store(home).shelf) else None
    return Bench(home, Sandbox(home, config), Redactor(), "cli-", exchange)


def _reviewers(bench: Bench, case: Case) -> dict[str, Consult]:
    from keryx.runners import Assignment, Runners, reviewers

    config = bench.home.read_config()
    runners = Runners(bench.home, config, bench.sandbox, bench.store, bench.redactor, bench.owner)
    unknown_worker = Assignment("", case.base, Toolchain.of_this_process())
    return reviewers(config, runners, unknown_worker, case.result, case.stop, lambda cost: None)
