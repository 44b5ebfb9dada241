"""Receipts: a verdict as an in-toto statement, in a DSSE envelope, signed with Ed25519."""

import base64
import contextlib
import hashlib
import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from keryx import __version__
from keryx.core.documents import validate
from keryx.core.errors import InvalidInput, NotFound
from keryx.core.events import JournalHead
from keryx.core.files import write_atomically
from keryx.core.records import now
from keryx.db.blobs import SharedFiles
from keryx.snapshots.records import Base, Isolation
from keryx.verify.findings import count
from keryx.verify.records import CheckResult, Committed, Judgement, Receipt
from keryx.verify.request import VerifierResources
from keryx.verify.requirements import Criteria

MAX_RECEIPT_BYTES = 32 << 20
PAYLOAD_TYPE = "application/vnd.in-toto+json"
HEAD_TYPE = "application/vnd.keryx.journal-head+json"
START_TYPE = "application/vnd.keryx.journal-start+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:keryx:verdict:v1"
_MARKS = {"refutes": "Refutes", "doubts": "Unproven", "notes": "Note"}


class Signer:
    def __init__(self, resources: VerifierResources) -> None:
        self._blobs, self._redactor = resources.blobs, resources.redactor
        file = resources.home.folder("keys") / "signing.pem"
        if not file.exists():
            _create_key(file)
        if resources.shared:
            _adopt_shared_key(resources.shared, file)
        key = serialization.load_pem_private_key(file.read_bytes(), password=None)
        assert isinstance(key, Ed25519PrivateKey)
        self._key = key

    @property
    def public_key(self) -> bytes:
        return self._key.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )

    def issue(
        self,
        judgement: Judgement,
        base: Base,
        criteria: Criteria,
        *,
        task_id: str | None = None,
        attempt: int | None = None,
        project: str | None = None,
        agent_isolation: Isolation | None = None,
        satellite: str | None = None,
        committed: Committed | None = None,
    ) -> str:
        """Sign and store a receipt, and return its SHA-256."""
        visible = tuple(fixed for fixed in criteria.checks if not fixed.check.hidden)
        receipt = Receipt(
            keryx_version=__version__,
            issued_at=now(),
            task_id=task_id,
            attempt=attempt,
            project=project,
            agent_isolation=agent_isolation,
            satellite=satellite,
            base=base,
            criteria=criteria.changed(checks=visible),
            hidden_criteria=None
            if visible == criteria.checks
            else self._blobs.put(criteria.model_dump_json().encode()),
            judgement=judgement.without_hidden(criteria),
            committed=committed,
        )
        subjects = [{"name": "result", "digest": {"gitTree": judgement.result}}]
        subjects += [{"name": "commit", "digest": {"gitTree": committed.tree}}] if committed else []
        subjects += [{"name": each.path, "digest": {"sha256": each.sha256}} for each in receipt.judgement.artifacts]
        statement = {"_type": STATEMENT_TYPE, "subject": subjects, "predicateType": PREDICATE_TYPE}
        payload = json.dumps(statement | {"predicate": self._redactor.json(receipt.model_dump(mode="json"))}).encode()
        return self._blobs.put(self._envelope(PAYLOAD_TYPE, payload))

    def own_receipt(self, digest: str) -> Receipt | None:
        """Return the stored receipt if this key signed it. An agent can have any bytes stored as an artifact."""
        with contextlib.suppress(InvalidInput, NotFound, FileNotFoundError):
            if self._blobs.path(digest).stat().st_size <= MAX_RECEIPT_BYTES:
                return open_receipt(self._blobs.get(digest), self.public_key)
        return None

    def sign_head(self, head: JournalHead) -> bytes:
        return self._envelope(HEAD_TYPE, json.dumps({**head._asdict(), "signed_at": now().isoformat()}).encode())

    def sign_start(self, last_pruned: JournalHead) -> bytes:
        return self._envelope(START_TYPE, json.dumps(last_pruned._asdict()).encode())

    def _envelope(self, payload_type: str, payload: bytes) -> bytes:
        signed = self._key.sign(_signed_bytes(payload_type, payload))
        signature = {"keyid": _key_id(self._key.public_key()), "sig": _encode(signed)}
        return json.dumps(
            {"payloadType": payload_type, "payload": _encode(payload), "signatures": [signature]}
        ).encode()


def _adopt_shared_key(shared: SharedFiles, own: Path) -> None:
    """Use the key of the cluster's first hub. The key that it replaces is kept, for the receipts that it signed."""
    shared.put("keys/signing.pem", own)
    with tempfile.TemporaryDirectory(dir=own.parent) as scratch:
        shared.get("keys/signing.pem", theirs := Path(scratch, "key"))
        if (old := own.read_bytes()) != theirs.read_bytes():
            write_atomically(own.with_name(f"earlier-{hashlib.sha256(old).hexdigest()[:8]}.pem"), old)
            theirs.replace(own)


def open_receipt(content: bytes, public_key: bytes) -> Receipt | None:
    """Return the receipt, or None if `public_key` did not sign exactly this."""
    if (statement := _opened(content, public_key, PAYLOAD_TYPE, "a receipt")) is None:
        return None
    if statement.get("predicateType") != PREDICATE_TYPE:
        raise InvalidInput(f"the statement is of type {statement.get('predicateType')}, not {PREDICATE_TYPE}")
    return validate(Receipt, statement["predicate"], "the receipt")


def open_head(content: bytes, public_key: bytes) -> JournalHead | None:
    signed = _opened(content, public_key, HEAD_TYPE, "a signed head")
    return JournalHead(signed["seq"], signed["hash"]) if signed else None


def open_start(content: bytes, public_key: bytes) -> JournalHead | None:
    with contextlib.suppress(InvalidInput):
        return JournalHead(**signed) if (signed := _opened(content, public_key, START_TYPE, "a signed start")) else None
    return None


def _opened(content: bytes, public_key: bytes, wanted_type: str, what: str) -> Any:
    try:
        key = serialization.load_pem_public_key(public_key)
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InvalidInput("the key is not an Ed25519 public key in PEM form; `keryx receipt key` prints one")
    try:
        envelope = json.loads(content)
        payload, payload_type = base64.b64decode(envelope["payload"]), envelope["payloadType"]
        signatures = [base64.b64decode(each["sig"]) for each in envelope["signatures"]]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InvalidInput(f"this is not {what}: expected a DSSE envelope in JSON") from None
    signed = _signed_bytes(wanted_type, payload)
    if payload_type != wanted_type or not any(_is_valid(key, signature, signed) for signature in signatures):
        return None
    return json.loads(payload)


def _is_valid(key: Ed25519PublicKey, signature: bytes, signed: bytes) -> bool:
    try:
        key.verify(signature, signed)
    except InvalidSignature:
        return False
    return True


def _signed_bytes(payload_type: str, payload: bytes) -> bytes:
    """Return DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %b %d %b" % (len(payload_type), payload_type.encode(), len(payload), payload)


def _key_id(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()


def _encode(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _create_key(file: Path) -> None:
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    with tempfile.NamedTemporaryFile(dir=file.parent) as draft, contextlib.suppress(FileExistsError):
        draft.write(Ed25519PrivateKey.generate().private_bytes(*form))
        draft.flush()
        os.fsync(draft.fileno())
        file.hardlink_to(draft.name)  # fails if another process was first; its key then stands


def markdown_summary(receipt: Receipt, digest: str) -> str:
    judgement = receipt.judgement
    lines = [f"### Keryx verdict: {judgement.verdict}", ""]
    if judgement.proof:
        lines += [f"**Proof:** {_code(judgement.proof.summary)}", ""]
    if judgement.checks:
        lines += ["| Check | Result | Tests |", "|---|---|---|"]
        lines += [
            "| {} | {} | {} |".format(_code(each.label).replace("|", "\\|"), each.outcome, _tests(each))
            for each in judgement.checks
        ]
        lines.append("")
    if judgement.requirements:
        lines += ["| Requirement | Evidence |", "|---|---|"]
        lines += [
            "| {} | {} |".format(_code(each.text).replace("|", "\\|"), each.evidence) for each in judgement.requirements
        ]
        lines.append("")
    if judgement.findings:
        lines += [*(f"- **{_MARKS[each.effect]}:** {_code(each.message)}" for each in judgement.findings), ""]
    lines.append(
        f"Base `{judgement.base[:12]}`, result `{judgement.result[:12]}`, "
        f"{count(judgement.files_changed, 'file')} changed. Strongest evidence: {judgement.evidence}. "
        f"Isolation: {judgement.isolation}. Receipt `sha256:{digest}`."
    )
    return "\n".join(lines) + "\n"


def _tests(check: CheckResult) -> str:
    return check.tests.describe() if check.tests else ""


def _code(text: str) -> str:
    """Return a Markdown code span, in which an agent's words cannot be a link, image, mention or HTML."""
    return "` " + re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).replace("`", "'") + " `"
