"""Commands that judge a working tree or a transcript. They need no hub."""

import importlib
import sys
import threading
from functools import partial
from pathlib import Path
from typing import Any

from keryx.app.config import open_store, read_config
from keryx.cli.output import EXIT_OF_VERDICT, AsJson, note, print_json
from keryx.cli.task_file import combine
from keryx.cli.task_flags import fields_from, with_flags_of
from keryx.core.errors import InvalidInput
from keryx.core.home import Home
from keryx.core.principals import Toolchain
from keryx.core.redaction import Redactor
from keryx.runners.instructions import GateTools
from keryx.sandbox.sandbox import Sandbox
from keryx.snapshots.exchange import SnapshotExchange
from keryx.verify.records import Judgement, Receipt
from keryx.verify.request import Consult, VerifierResources, VerifyRequest
from keryx.verify.requirements import Requirements
from keryx.verify.working_tree import judge_working_tree

_SWITCH_SECONDS = 0.0002
"""How long loading may hold up the thread that runs git. Python's 5 ms would be lost at each read and wait."""


@with_flags_of(Requirements)
def verify(
    folder: Path | None = None,
    /,
    *,
    base: str = "HEAD",
    transcript: Path | None = None,
    file: Path | None = None,
    receipt: Path | None = None,
    summary: Path | None = None,
    as_json: AsJson = False,
    **flags: Any,
) -> int:
    """Judge the working tree of a git repository against a base commit.

    Args:
        folder: The default is the current one.
        base: The commit that the work started from. For a branch, its merge base with HEAD.
        transcript: The agent's transcript, whose claims are then compared with the evidence.
        file: A task file with the goal and other kinds of check.
        receipt: Also write the signed receipt here.
        summary: Write a Markdown summary for a pull request here.
    """
    spec = combine(file, fields_from(flags), needs_goal=False)
    if spec.tasks:
        raise InvalidInput(f"{file} is a mission, which `keryx run --file` runs")
    workspace, resources = Path(folder or spec.workspace or ".").resolve(), local_resources()
    sys.setswitchinterval(_SWITCH_SECONDS)
    threading.Thread(target=_load_ahead, args=(as_json,)).start()
    log = None
    if transcript:
        from keryx.transcripts.read import read_transcript

        log = read_transcript(transcript)
    judgement, digest = judge_working_tree(
        resources,
        workspace,
        base,
        spec,
        hub_requires=read_config(resources.home).require,
        goal="" if spec.goal == "-" else spec.goal,
        transcript=log,
        leave_out=[path.resolve() for path in (transcript, file, receipt, summary) if path],
        reviewers=partial(local_reviewers, resources),
        report_progress=None if as_json else lambda text: note(f"checking {text}"),
    )
    if receipt:
        receipt.write_bytes(resources.blobs.get(digest))
    if summary:
        from keryx.verify.receipts import Signer, markdown_summary, open_receipt

        if issued := open_receipt(resources.blobs.get(digest), Signer(resources).public_key):
            summary.write_text(markdown_summary(issued, digest))
    judgement = Judgement.model_validate(resources.redactor.json(judgement.model_dump(mode="json")))
    if as_json:
        print_json(judgement.model_dump(mode="json") | {"receipt": digest})
    else:
        from keryx.cli.render import show_judgement

        show_judgement(judgement, str(receipt or f"keryx receipt show {digest}"))
    return EXIT_OF_VERDICT[judgement.verdict]


def _load_ahead(as_json: bool) -> None:
    """Load what is needed to judge, sign and print, in that order, while git and the checks run."""
    for module in ("verifier", "standard", "exam.grading", "receipts"):
        importlib.import_module(f"keryx.verify.{module}")
    for shape in (Judgement, Receipt):
        shape.model_rebuild()
    if not as_json:
        importlib.import_module("keryx.cli.render")


def local_resources(*, shared: bool = False) -> VerifierResources:
    """Return this home's resources. With `shared`, include the files and signing key of its shared database."""
    home = Home.from_environment()
    config, exchange = read_config(home), None
    if shared and config.database_url:
        exchange = SnapshotExchange(home.folder("snapshots"), files) if (files := open_store(home).shared) else None
    return VerifierResources(home, Sandbox(home, config), Redactor(), "cli-", exchange)


def local_reviewers(resources: VerifierResources, request: VerifyRequest) -> dict[str, Consult]:
    from keryx.runners.pool import Runners
    from keryx.runners.protocol import Assignment
    from keryx.runners.reviewers import reviewers

    config = read_config(resources.home)
    runners = Runners(
        resources.home, config, resources.sandbox, resources.store, resources.redactor, resources.owner, GateTools()
    )
    unknown_worker = Assignment("", request.base, Toolchain.of_this_process())
    return reviewers(config, runners, unknown_worker, request.result, request.stop, lambda cost: None)
