"""The migration that gives principals ids, on both databases."""

import json
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from alembic import command

from keryx.access.tokens import authenticate, digest, id_of_token
from keryx.db.store import revision_of
from keryx.tasks.revocation import revoke_token, revoke_tokens
from tests.support.gate import Desk


def insert(transaction, table, **row):
    transaction.connection.execute(sa.table(table, *map(sa.column, row)).insert().values(row))


def add_token(transaction, name, role, secret, made):
    if not transaction.connection.scalar(sa.text("SELECT 1 FROM principals WHERE name = :name"), {"name": name}):
        insert(transaction, "principals", project="shop", name=name, role=role, local=False)
    if secret:
        insert(transaction, "tokens", sha256=digest(secret), project="shop", principal=name, created_at=made)


def add_action(transaction, action_id, asker, made, yeses=()):
    at = datetime.fromtimestamp(made, UTC).isoformat()
    action = {
        **{"id": action_id, "decision": "needs_approval", "status": "waiting", "reasons": [], "proposal_id": None},
        **{"project": "shop", "authenticated_principal": asker, "digest": "d", "created_at": at, "updated_at": at},
        "action": {"target_system": "shop", "operation": "deploy", "parameters": {"version": action_id}},
        "answers": [{"by": name, "decision": "accept", "at": at, "digest": "d"} for name in yeses],
        "approvals_needed": 2,
    }
    row = {"id": action_id, "project": "shop", "principal": asker, "status": "waiting", "request": "d"}
    insert(transaction, "actions", **row, action=json.dumps(action), terms='{"request": "d"}')


@pytest.fixture
def older(machine, tmp_path, monkeypatch):
    """At revision 0010: `bot` and `carl` were revoked and made again, and `anna` and `Anna` both hold tokens."""
    upgrade = command.upgrade
    with monkeypatch.context() as patch:
        patch.setattr(command, "upgrade", lambda config, _head: upgrade(config, "0010"))
        store = machine.store
        with store.write() as transaction:
            assert revision_of(transaction.connection) == "0010"
            for name, role, secret, made in [
                ("bot", "agent", "bot", 200), ("bot", "agent", "spare", 210), ("carl", "approver", "carl", 200),
                ("anna", "approver", "anna", 10), ("Anna", "approver", "Anna", 10), ("gone", "agent", None, 0),
                ("ci", "agent", "ci", 10),
            ]:  # fmt: skip
                add_token(transaction, name, role, secret, made)
            add_action(transaction, "by-old-bot", "bot", 100)
            add_action(transaction, "by-gone", "gone", 100)
            add_action(transaction, "by-new-bot", "bot", 300)
            add_action(transaction, "old-carls-yes", "ci", 100, ["carl"])
            add_action(transaction, "annas-yes", "ci", 100, ["anna"])
        vars(machine).pop("store").close()
    desk = Desk(machine, tmp_path, "shop")
    desk.declare(approvers=2)
    machine.start()
    return desk


def test_what_an_earlier_holder_of_a_name_left_open_is_void(older):
    statuses = [older.get({"id": each})["status"] for each in ("by-old-bot", "by-gone", "by-new-bot")]
    assert statuses == ["cancelled", "cancelled", "waiting"]
    assert (older.decide({"id": "old-carls-yes"})[1]["status"], older.runs) == ("waiting", [])
    revoke_token(older.hub.store, id_of_token("spare"), None)  # either token may have proposed it
    assert older.get({"id": "by-new-bot"})["status"] == "cancelled"
    assert authenticate(older.hub.store, "Bearer bot").name == "bot"


def test_two_names_that_differ_in_case_both_work_and_count_as_one_approver(older):
    store, action = older.hub.store, {"id": "annas-yes"}
    assert [authenticate(store, f"Bearer {name}").name for name in ("anna", "Anna")] == ["anna", "Anna"]
    assert older.decide(action, token="Anna")[0] == 409
    assert revoke_tokens(store, "Anna", "shop") == 1 and authenticate(store, "Bearer anna").name == "anna"
    older.decide(action)
    assert older.outcome(action)["status"] == "succeeded"
