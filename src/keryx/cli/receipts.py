"""Commands that check and print receipts. They need no hub."""

import hashlib
import re
from pathlib import Path

from cyclopts import App

from keryx.cli.output import EXIT_OF_VERDICT, AsJson, note, print_answer, print_json, print_text
from keryx.cli.verify import local_resources
from keryx.core.documents import read_start
from keryx.core.errors import InvalidInput
from keryx.core.principals import Toolchain
from keryx.verify.receipts import MAX_RECEIPT_BYTES, Signer, markdown_summary, open_receipt
from keryx.verify.request import VerifierResources
from keryx.verify.working_tree import rerun_receipt

EXIT_NOT_VALID = 1
receipt = App(name="receipt", help="Check and read signed receipts.")


@receipt.command
def verify(
    file: Path,
    /,
    *,
    key: Path | None = None,
    rerun: bool = False,
    workspace: Path | None = None,
    base: str = "HEAD",
    as_json: AsJson = False,
) -> int:
    """Check a receipt's signature. Exits 1 if it is not valid, else with the status of its verdict.

    Args:
        file: A receipt, or the SHA-256 of one in this home.
        key: The issuer's public key. The default is this home's.
        rerun: Also run the checks again. Exits 1 if their outcomes differ.
        workspace: A checkout of the result, for --rerun outside the home that issued the receipt.
        base: The base commit in that checkout.
    """
    resources = local_resources(shared=rerun or not (key and file.exists()))
    opened = open_receipt(
        _content(resources, file), read_start(key, MAX_RECEIPT_BYTES) if key else Signer(resources).public_key
    )
    if opened is None:
        problem = f"not valid: it was altered, or not signed with {key or 'the key of this home (use --key)'}"
        if as_json:
            print_json({"valid": False, "verdict": None, "problem": problem})
        note(problem)
        return EXIT_NOT_VALID
    judgement = opened.judgement
    differences = rerun_receipt(resources, opened, Toolchain.of_this_process().path, workspace, base) if rerun else None
    repeat = None if differences is None else {"same": not differences, "differences": differences}
    lines = [f"valid: {judgement.verdict}, for result {judgement.result}, issued {opened.issued_at:%Y-%m-%d %H:%M} UTC"]
    lines += [judgement.proof.summary] if judgement.proof else []
    lines += [] if differences is None else differences or ["run again: every check came out the same"]
    print_answer(as_json, {"valid": True, "verdict": judgement.verdict, "rerun": repeat, "receipt": opened}, *lines)
    return EXIT_NOT_VALID if differences else EXIT_OF_VERDICT[judgement.verdict]


@receipt.command
def commit(revision: str = "HEAD", /, *, key: Path | None = None, as_json: AsJson = False) -> int:
    """Check that a commit's trailer names a valid receipt for exactly its tree. Exits 1 if it does not.

    Args:
        revision: A commit of the repository in the current folder.
        key: The issuer's public key. The default is this home's.
    """
    from keryx.landing.repository import Repository

    resources = local_resources(shared=True)
    found = Repository(resources.store, Path.cwd(), None).commit_named(revision)
    public_key = read_start(key, MAX_RECEIPT_BYTES) if key else Signer(resources).public_key
    opened = open_receipt(resources.blobs.get(found.receipt), public_key) if found.receipt else None
    if opened is None or opened.commit_tree != found.tree:
        problem = "its receipt is for another tree" if opened else "it names no receipt that this key signed"
        print_answer(as_json, {"valid": False, "verdict": None, "problem": problem}, f"not valid: {problem}")
        return EXIT_NOT_VALID
    verdict = opened.judgement.verdict
    said = f"valid: {verdict}, for exactly the tree of {found.id[:12]}, from task {opened.task_id}"
    print_answer(as_json, {"valid": True, "verdict": verdict, "receipt": opened}, said)
    return EXIT_OF_VERDICT[verdict]


@receipt.command
def show(file: Path, /, *, key: Path | None = None) -> None:
    """Print a valid receipt as Markdown, for a pull request.

    Args:
        file: A receipt, or the SHA-256 of one in this home.
        key: The issuer's public key. The default is this home's.
    """
    resources = local_resources(shared=True)
    content = _content(resources, file)
    opened = open_receipt(content, read_start(key, MAX_RECEIPT_BYTES) if key else Signer(resources).public_key)
    if opened is None:
        raise InvalidInput("the receipt was altered, or signed with another key (use --key)")
    print_text(markdown_summary(opened, hashlib.sha256(content).hexdigest()))


@receipt.command
def key() -> None:
    """Print this home's public key, with which others check its receipts."""
    print(Signer(local_resources(shared=True)).public_key.decode(), end="")


def _content(resources: VerifierResources, file: Path) -> bytes:
    return (
        resources.blobs.get(str(file))
        if re.fullmatch(r"[0-9a-f]{64}", str(file))
        else read_start(file, MAX_RECEIPT_BYTES)
    )
