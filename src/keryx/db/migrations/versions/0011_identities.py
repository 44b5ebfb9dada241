"""An id for each principal, and in all that named one only by its name."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"
_OF_THE_HUB = ("local", "local-agent", "satellite:bridge")
_ENDED = "ended"
_Document = dict[str, Any]


@dataclass
class _Holder:
    """A principal that still has a credential."""

    since: float = float("inf")
    """When the oldest of those was made. What bears its name and is older was done by an earlier holder of the name."""
    tokens: dict[str, float] = field(default_factory=dict)
    """When each was made, by its id."""
    id: str = ""


class _Holders(dict[tuple[str, str], _Holder]):
    def at(self, project: str, name: str, moment: float) -> tuple[str, list[str]]:
        """The id of whoever had the name then, and of each token that it may have used."""
        if name in _OF_THE_HUB or name.startswith("task:"):
            return name, []
        if (holder := self.get((project, name))) is None or moment < holder.since:
            return _ENDED, []
        return holder.id, [each for each, made in holder.tokens.items() if made <= moment]


def upgrade() -> None:
    for table, column in (("principals", "id"), ("tokens", "token_ids"), ("oauth_grants", "person_tokens")):
        op.add_column(table, sa.Column(column, sa.String, nullable=False, server_default=""))
    holders = _holders()
    _number_credentials(holders)
    op.create_index("principals_by_id", "principals", ["id"], unique=True)
    op.create_index("tokens_by_id", "tokens", ["token_ids"])

    def of_a_task(project: str, task: _Document, work: _Document) -> None:
        task["submitter_id"], work["token_ids"] = holders.at(
            project, task["submitted_by"], _seconds(task["created_at"])
        )

    def of_an_action(project: str, action: _Document) -> None:
        asker = holders.at(project, action["authenticated_principal"], _seconds(action["created_at"]))
        action["asker_id"], action["token_ids"] = asker
        for answer in action["answers"]:
            answer["by_id"], answer["token_ids"] = holders.at(project, answer["by"], _seconds(answer["at"]))

    def of_a_fact(project: str, note: _Document) -> None:
        if note["kind"] == "fact":  # and not a passage of a file with such a name
            note["by_id"] = holders.at(project, note["by"], _seconds(note["at"]))[0]

    _rewrite("tasks", "seq", ("task", "work"), of_a_task)
    _rewrite("actions", "seq", ("action",), of_an_action)
    _rewrite("notes", "id", ("note",), of_a_fact, "source LIKE 'fact:%'")


def _holders() -> _Holders:
    """An id comes from the oldest credential, so that a home and its backup mostly agree on it."""
    found = defaultdict[tuple[str, str], _Holder](_Holder)
    credentials = """
        SELECT project, principal, created_at, sha256 FROM tokens WHERE kind = 'bearer'
        UNION ALL SELECT project, name, created_at, NULL FROM users
        UNION ALL SELECT project, name, 0, NULL FROM oauth_grants
    """
    for project, name, made, sha256 in _run(credentials):
        holder = found[project, name]
        holder.since = min(holder.since, made)
        if sha256:
            holder.tokens[sha256[:12]] = made
    for (project, name), holder in found.items():
        holder.id = hashlib.sha256(f"{project}/{name}/{holder.since}".encode()).hexdigest()[:16]
    return _Holders(found)


def _number_credentials(holders: _Holders) -> None:
    for project, name in _run("SELECT project, name FROM principals"):
        own, _ = holders.at(project, name, float("inf"))
        change = "DELETE FROM principals" if own == _ENDED else "UPDATE principals SET id = :id"
        _run(f"{change} WHERE project = :project AND name = :name", id=own, project=project, name=name)
    for sha256, project, name, kind, made in _run("SELECT sha256, project, principal, kind, created_at FROM tokens"):
        own, used = holders.at(project, name, made)
        if own == _ENDED:
            _run("DELETE FROM tokens WHERE sha256 = :sha256", sha256=sha256)
        elif used:
            ids = sha256[:12] if kind == "bearer" else " ".join(used)
            _run("UPDATE tokens SET token_ids = :ids WHERE sha256 = :sha256", ids=ids, sha256=sha256)
    for project, person in _run("SELECT DISTINCT project, person FROM oauth_grants"):
        ids = " ".join(holders.at(project, person, float("inf"))[1])
        change = "UPDATE oauth_grants SET person_tokens = :ids WHERE project = :project AND person = :person"
        _run(change, ids=ids, project=project, person=person)


def _rewrite(table: str, key: str, columns: tuple[str, ...], change: Callable[..., None], only: str = "1 = 1") -> None:
    page = f"SELECT {key}, project, {', '.join(columns)} FROM {table} WHERE {key} > :after AND {only}"
    update = f"UPDATE {table} SET {', '.join(f'{name} = :{name}' for name in columns)} WHERE {key} = :key"
    after = -1
    while rows := _run(f"{page} ORDER BY {key} LIMIT 500", after=after):
        changed = []
        for after, project, *texts in rows:
            change(project, *(documents := [json.loads(text) for text in texts]))
            changed.append({"key": after, **dict(zip(columns, map(_compact, documents), strict=True))})
        op.get_bind().execute(sa.text(update), changed)


def _run(query: str, **values: str | int) -> list[Any]:
    result = op.get_bind().execute(sa.text(query), values)
    return list(result) if result.returns_rows else []


def _compact(document: _Document) -> str:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))


def _seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()
