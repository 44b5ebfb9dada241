"""Users; and the listing and the tallies, which are worked out here for the tasks that exist."""

import base64
import json
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import context, op

revision = "0007"
down_revision = "0006"
_SUMS = ("attempts", "judged", "false_claims", "money", "tokens", "unpriced")
_Key = tuple[str, int, str, str]


def upgrade() -> None:
    op.create_table(
        "users",
        *(sa.Column(name, sa.String, primary_key=True) for name in ("project", "name")),
        sa.Column("password", sa.String, nullable=False),
        sa.Column("created_at", sa.Float, nullable=False),
    )
    listing = op.create_table(
        "listing",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.String, nullable=False) for name in ("project", "status")),
        sa.Column("verdict", sa.String),
        sa.Column("runner", sa.String, nullable=False),
        sa.Column("is_step", sa.Boolean, nullable=False),
        sa.Column("ended_at", sa.Float),
        sa.Column("gist", sa.String),
        sa.Column("words", sa.Text, nullable=False),
    )
    op.create_index("listing_by_end", "listing", ["ended_at", "project", "is_step", "verdict", "status"])
    tallies = op.create_table(
        "tallies",
        sa.Column("hour", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.String, primary_key=True) for name in ("project", "runner", "model")),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in _SUMS),
    )
    connection, after, sums = op.get_bind(), 0, defaultdict[_Key, Counter[str]](Counter)
    page = sa.text("SELECT seq, task FROM tasks WHERE seq > :after ORDER BY seq LIMIT 500")
    while rows := [(seq, json.loads(task)) for seq, task in connection.execute(page, {"after": after})]:
        connection.execute(listing.insert(), [_listed(seq, task) for seq, task in rows])
        for _, task in rows:
            for attempt in task["attempts"]:
                hour, model = int(_seconds(attempt["started_at"]) // 3_600), (attempt.get("usage") or {}).get("model")
                sums[task["project"], hour, task["runner"], (model or "").replace("\0", "")].update(_tally(attempt))
        after = rows[-1][0]
    for key, amounts in sums.items():
        place = dict(zip(("project", "hour", "runner", "model"), key, strict=True))
        connection.execute(tallies.insert(), place | {name: amounts[name] for name in _SUMS})


def _listed(seq: int, task: dict[str, Any]) -> dict[str, Any]:
    words = f"{task['id']} {task['goal'][:300]} {task['workspace'] or ''}".replace("\0", "").casefold()
    ended_at = _seconds(task["updated_at"]) if task["status"] in ("finished", "failed") else None
    row = {name: task[name] for name in ("project", "status", "verdict", "runner")}
    return row | {"seq": seq, "is_step": task.get("step") is not None, "ended_at": ended_at, "words": words}


def _tally(attempt: dict[str, Any]) -> dict[str, int]:
    cost, digest = attempt["cost"], attempt["receipt"] or "none"
    amounts = {"attempts": 1, "money": round(cost["known_usd"] * 10**8), "tokens": cost["tokens"] or 0}
    amounts["unpriced"] = int(cost["basis"] == "unknown" and attempt["status"] != "running")
    try:
        envelope = json.loads(Path(context.config.attributes["home"], "blobs", digest[:2], digest).read_bytes())
        findings = json.loads(base64.b64decode(envelope["payload"]))["predicate"]["judgement"]["findings"]
    except (OSError, ValueError):  # not judged, or its receipt is not on this disk
        return amounts
    return amounts | {"judged": 1, "false_claims": int(any(each["kind"] == "false_claim" for each in findings))}


def _seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()
