"""Receipts: a verdict as an in-toto statement, in a DSSE envelope, signed with Ed25519."""

import base64
import contextlib
import hashlib
import json
import os
import tempfile
from datetime import datetime
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from keryx import __version__
from keryx.model.checks import Criteria
from keryx.model.documents import validate
from keryx.model.errors import InvalidInput
from keryx.model.record import Record, now
from keryx.model.snapshot import Base, Isolation
from keryx.model.verdict import Judgement
from keryx.verify._bench import Bench

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:keryx:verdict:v1"


class Receipt(Record):
    """The statement's predicate."""

    keryx_version: str
    issued_at: datetime
    task_id: str | None
    attempt: int | None
    project: str | None
    agent_isolation: Isolation | None
    """Null for work that Keryx did not run."""
    base: Base
    criteria: Criteria
    """Without the hidden checks."""
    hidden_criteria: str | None
    """The SHA-256 of the whole criteria, if some are hidden. They stay in the home that issued this."""
    judgement: Judgement


class Signer:
    def __init__(self, bench: Bench) -> None:
        self._blobs, self._redactor = bench.blobs, bench.redactor
        file = bench.home.folder("keys") / "signing.pem"
        if not file.exists():
            _create_key(file)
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
    ) -> str:
        """Sign and keep a receipt. Returns its SHA-256."""
        visible = tuple(fixed for fixed in criteria.checks if not fixed.check.hidden)
        receipt = Receipt(
            keryx_version=__version__,
            issued_at=now(),
            task_id=task_id,
            attempt=attempt,
            project=project,
            agent_isolation=agent_isolation,
            base=base,
            criteria=criteria.changed(checks=visible),
            hidden_criteria=None
            if visible == criteria.checks
            else self._blobs.put(criteria.model_dump_json().encode()),
            judgement=judgement.without_hidden(),
        )
        subjects = [{"name": "result", "digest": {"gitTree": judgement.result}}]
        subjects += [{"name": each.path, "digest": {"sha256": each.sha256}} for each in judgement.artifacts]
        statement = {"_type": STATEMENT_TYPE, "subject": subjects, "predicateType": PREDICATE_TYPE}
        payload = json.dumps(statement | {"predicate": self._redactor.json(receipt.model_dump(mode="json"))}).encode()
        signature = {"keyid": _key_id(self._key.public_key()), "sig": _encode(self._key.sign(_signed_bytes(payload)))}
        envelope = {"payloadType": PAYLOAD_TYPE, "payload": _encode(payload), "signatures": [signature]}
        return self._blobs.put(json.dumps(envelope).encode())


def open_receipt(content: bytes, public_key: bytes) -> Receipt | None:
    """The receipt, or None if `public_key` did not sign exactly this."""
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
        raise InvalidInput("this is not a receipt: expected a DSSE envelope in JSON") from None
    if payload_type != PAYLOAD_TYPE or not any(_is_valid(key, signature, payload) for signature in signatures):
        return None
    statement = json.loads(payload)
    if statement.get("predicateType") != PREDICATE_TYPE:
        raise InvalidInput(f"the statement is of type {statement.get('predicateType')}, not {PREDICATE_TYPE}")
    return validate(Receipt, statement["predicate"], "the receipt")


def _is_valid(key: Ed25519PublicKey, signature: bytes, payload: bytes) -> bool:
    try:
        key.verify(signature, _signed_bytes(payload))
    except InvalidSignature:
        return False
    return True


def _signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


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
