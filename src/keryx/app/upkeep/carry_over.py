"""Keeping a restore from undoing a revocation or repeating an action.

The replaced home's revocations and actions are carried into the restored database. The backup's open work may have been
done since, so at a hub's first start none of it resumes without a person.
"""

import contextlib
import filecmp
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from keryx.access.oauth import grant_holders
from keryx.access.queries import (
    distrust_credentials,
    distrusted_holders,
    list_principals,
    list_tokens,
    list_users,
    password_of,
    save_password,
    set_principal,
    trust_credentials,
    unrevoked_principal,
    untrusted_restore_date,
)
from keryx.access.tokens import LOCAL_NAMES
from keryx.actions.acting import set_timer
from keryx.actions.queries import get_action, list_actions, record_action, save_action
from keryx.actions.records import ACTED, OPEN, REFUSED, UNCLAIMED, Action, Outcome
from keryx.app.config import open_store, read_config
from keryx.app.upkeep.retention import last_decisions
from keryx.compat.hermes_satellite.records import BRIDGE_PRINCIPAL
from keryx.core.errors import KeryxError
from keryx.core.events import CARRIED_OVER, RESTORED, STILL_REJECTED, EventKind, JournalHead
from keryx.core.home import Home
from keryx.core.principals import DEFAULT_PROJECT, GRANTS, Principal, reaches
from keryx.core.records import Record
from keryx.db.dump import dump_sqlite, is_sound
from keryx.db.journal import break_in_chain, events_after, last_event_of, last_pruned_entry, last_word_on
from keryx.db.schema import actions, events, oauth_grants, oauth_tokens, spent_keys, steps, tasks
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction, has_row
from keryx.db.workflows import Workflows
from keryx.satellites.queries import get_satellite, save_satellite
from keryx.satellites.records import AUTHORITY
from keryx.tasks.queries import get_task, has_task, list_tasks, save_task
from keryx.tasks.records import ACTIVE, Pause
from keryx.tasks.revocation import end_principal, end_token, listed_tokens, void_revoked

_BY = "hub"
_PAGE = 500
_OF_THE_HUB = {*LOCAL_NAMES.values(), BRIDGE_PRINCIPAL}
_TAKEN_IN: EventKind = "home.reopened"


class CarriedOver(Record):
    gap: str | None
    """Why the history after the backup is not fully known. Null if it is."""
    actions: int = 0
    forgotten: tuple[str, ...] = ()
    """Who was given a credential after the backup, and needs a new one."""


def carry_over(home: Home, staged: Home, store: Store, head: JournalHead) -> CarriedOver:
    """Update the staged backup's `store`, whose journal ended at `head`, from `home`. No hub may be running there."""
    if not home.database.exists():
        return CarriedOver(gap=_no_database(home))
    try:
        with _copy_of(home, staged.root / "replaced") as replaced, store.write() as restored:
            gap = _gap(home, staged, replaced, restored, head)
            if gap:
                _repeat_revocations(restored, replaced)
            forgotten = () if gap else _narrow_credentials(restored, replaced)
            actions = _carry_actions(restored, replaced, is_newer=gap is None)
            _spend_keys_of_tasks_only_in(restored, replaced)
            _carry_rejections(restored, replaced)
            if gap is None and untrusted_restore_date(replaced):
                gap = "the replaced home was itself restored, and not yet trusted"
            if gap:
                # What has just been carried over too.
                distrust_credentials(restored, untrusted_restore_date(restored) or "")
            else:
                trust_credentials(restored)
            return CarriedOver(gap=gap, actions=actions, forgotten=tuple(forgotten))
    except (KeryxError, sa.exc.SQLAlchemyError, ValueError) as error:
        cause = str(error if isinstance(error, KeryxError) else type(error).__name__)
        return CarriedOver(gap=f"the replaced home's database cannot be read ({cause})")


def _no_database(home: Home) -> str:
    return _not_the_one_in_use(home) or "there is no newer home here"


def _not_the_one_in_use(home: Home) -> str | None:
    """Say why the home's SQLite file may be stale, as it is after `keryx db copy`, or return None."""
    try:
        return "the replaced home's database is on PostgreSQL" if read_config(home).database_url else None
    except KeryxError:
        return "the replaced home's config.toml cannot be read, so its database may be elsewhere"


@contextlib.contextmanager
def _copy_of(home: Home, folder: Path) -> Iterator[Reader]:
    """Open a copy of the home's database, since opening may migrate it and the original must stay as it is."""
    folder.mkdir(exist_ok=True)
    dump_sqlite(home.database, (copy := Home(folder)).database)
    with contextlib.closing(open_store(copy, "")) as store, store.read() as reader:
        yield reader


def _gap(home: Home, staged: Home, replaced: Reader, restored: Reader, head: JournalHead) -> str | None:
    if elsewhere := _not_the_one_in_use(home):
        return elsewhere
    if not is_sound(home.database) or break_in_chain(replaced):
        return "the replaced home's database is damaged"
    if (
        last_pruned_entry(replaced).seq > head.seq
    ):  # its journal is pruned past the backup; a home keeps its key and its actions
        keys = sorted(file.name for file in (home.root / "keys").glob("*"))
        same_keys = filecmp.cmpfiles(home.root / "keys", staged.root / "keys", keys, shallow=False)[0]
        is_later = bool(same_keys) and _action_statuses(restored).keys() <= _action_statuses(replaced).keys()
    else:
        is_later = head.seq > 0 and _has_entry(replaced, head)
    return None if is_later else "the replaced home did not go on from this backup"


def _carry_actions(restored: Transaction, replaced: Reader, *, is_newer: bool) -> int:
    """Copy actions with their keys and outcomes, and count the changed.

    If either side may be later, none moves back.
    """
    known, count = _action_statuses(restored), 0
    for stored in _stored_actions(replaced):
        action, before = stored.action, known.get(stored.action.id)
        if before is None:
            if action.task_id and action.performed_by == "asker":
                continue  # an approval of an agent's own call, which holds only within its attempt
        elif is_newer:
            if before not in OPEN:  # it had ended; but its callback may have gone out since, or its key been freed
                _put_action(restored, stored._replace(action=get_action(restored, action.id)), unknown_to_task=False)
                continue
        elif before not in OPEN or action.status in UNCLAIMED:
            continue
        action = _without_lost_tasks(restored, replaced, action)
        is_news = action.task_id is not None and action.status not in REFUSED
        _put_action(restored, stored._replace(action=action), unknown_to_task=is_news)
        record_action(restored, action, CARRIED_OVER, "hub")
        count += action.status != before
    return count


def _without_lost_tasks(restored: Reader, replaced: Reader, action: Action) -> Action:
    """Unlink an action from tasks that the backup lacks.

    A lost step's action passes to its mission, if that is there.
    """
    lost = {each for each in (action.task_id, action.snapshot_of) if each and not has_task(restored, each)}
    if lost and action.status in UNCLAIMED:
        action = action.moved_to("cancelled", f"A restore removed its task, {min(lost)}, before it ran.")
    task_id = action.task_id
    if task_id and task_id in lost:
        mission_id = get_task(replaced, task_id).mission_id
        task_id = mission_id if mission_id and has_task(restored, mission_id) else None
    return action.changed(task_id=task_id, snapshot_of=None if action.snapshot_of in lost else action.snapshot_of)


def _carry_rejections(restored: Transaction, replaced: Reader) -> None:
    """Copy people's rejections of results, or the gate would take a rejected result for a verified one."""
    for decision in last_decisions(replaced):
        result = decision.data["result"]
        if (
            decision.kind != "task.accepted"
            and last_word_on(restored, decision.project, str(result)) != "task.rejected"
        ):
            restored.record(STILL_REJECTED, decision.project, decision.principal, {"result": result})


def _repeat_revocations(restored: Transaction, replaced: Reader) -> None:
    """Repeat the revocations in the replaced home's journal. They go by ids, so they cannot hit a namesake."""
    entries = events_after(replaced, 0, None, kinds=["principal.ended", "token.revoked"])
    ids = {entry.data.get("id") or entry.data.get("token_id") for entry in entries}
    for token in listed_tokens(restored, None):
        if token.id in ids:
            end_token(restored, token, _BY)
    _end_those_without_a_credential(restored, {each.id for each in list_principals(restored)} & ids)


def _narrow_credentials(restored: Transaction, newer: Reader) -> list[str]:
    """Restrict credentials to what a later state of the same home allows. Returns who needs a new one."""
    now, held = {each.id: each for each in list_principals(newer)}, {each.id for each in list_tokens(newer, None)}
    for token in listed_tokens(restored, None):
        if token.id not in held:
            end_token(restored, token, _BY)
    _keep_grants_also_in(restored, newer)
    _end_those_without_a_credential(restored, {each.id for each in list_principals(restored)} - now.keys())
    for then in list_principals(restored):
        if then.name not in _OF_THE_HUB:
            _narrow(restored, newer, then, now[then.id])
    tokens = {each.id for each in list_tokens(restored, None)}
    principals = {each.id for each in list_principals(restored)}
    later = [each.holder for each in list_tokens(newer, None) if each.id not in tokens and not each.has_expired]
    later += [each for each in (*list_users(newer, None), *grant_holders(newer)) if each.id not in principals]
    return sorted({f"{each.project}/{each.name}" for each in later if each.name not in _OF_THE_HUB})


def _end_those_without_a_credential(restored: Transaction, ended: set[str]) -> None:
    """End the principals that have no credential left, and those in `ended`."""
    holders = {each.holder.id for each in list_tokens(restored, None)}
    holders |= {each.id for each in (*list_users(restored, None), *grant_holders(restored))}
    for each in list_principals(restored):
        if each.name not in _OF_THE_HUB and each.id not in holders - ended and unrevoked_principal(restored, each.id):
            end_principal(restored, each, _BY)


def _narrow(restored: Transaction, newer: Reader, then: Principal, now: Principal) -> None:
    project, name = then.project, then.name
    role = now.role if GRANTS[now.role] < GRANTS[then.role] else then.role
    level = then.level if then.level and reaches(now.level, then.level) else then.level and now.level
    set_principal(restored, then.changed(role=role, level=level))
    if role != then.role:
        restored.record("user.role_changed", project, _BY, {"name": name, "role": role})
    if level != then.level:
        restored.record("token.level_set", project, _BY, {"name": name, "level": level})
    if (old := password_of(restored, then)) and (new := password_of(newer, now)) and new != old:
        save_password(restored, then, new)
        restored.record("user.password_changed", project, _BY, {"name": name})
    if (seen := get_satellite(restored, project, name)) and (later := get_satellite(newer, project, name)):
        authority = min(seen.satellite.authority, later.satellite.authority, key=list(AUTHORITY).index)
        save_satellite(restored, seen.satellite.changed(authority=authority))


def trust_restore(store: Store) -> list[str] | None:
    """Trust a restore's credentials. Returns whose work again, or None if no restore awaited this."""
    with store.write() as transaction:
        if (taken_at := untrusted_restore_date(transaction)) is None:
            return None
        holders = [f"{project}/{name}" for project, name in distrusted_holders(transaction)]
        trust_credentials(transaction)
        transaction.record("home.trusted", DEFAULT_PROJECT, LOCAL_NAMES["admin"], {"taken_at": taken_at})
        return holders


class _StoredAction(NamedTuple):
    action: Action
    row: sa.RowMapping
    """The action's row. Its access columns keep naming a task that is gone, so that no more agents may read it."""


def _has_entry(reader: Reader, head: JournalHead) -> bool:
    return last_pruned_entry(reader) == head or has_row(reader, events, seq=head.seq, hash=head.hash)


def _action_statuses(reader: Reader) -> dict[str, str]:
    return dict(reader.connection.execute(sa.select(actions.c.id, actions.c.status)).all())


def _stored_actions(reader: Reader) -> Iterator[_StoredAction]:
    """Yield every action with its row, oldest first."""
    query, after = sa.select(actions).order_by(actions.c.seq).limit(_PAGE), 0
    while page := reader.connection.execute(query.where(actions.c.seq > after)).all():
        for row in page:
            yield _StoredAction(Action.model_validate_json(row.action), row._mapping)
        after = page[-1].seq


def _keep_grants_also_in(transaction: Transaction, newer: Reader) -> None:
    """Keep only the grants that `newer` has too, with their tokens from there, since a refresh replaces them."""
    granted = set(transaction.connection.scalars(sa.select(oauth_grants.c.code_sha256)))
    for table in (oauth_grants, oauth_tokens):
        transaction.connection.execute(table.delete())
        for row in newer.connection.execute(sa.select(table)).mappings().all():
            if row["code_sha256"] in granted:
                transaction.connection.execute(table.insert(), dict(row))


def _put_action(transaction: Transaction, stored: _StoredAction, *, unknown_to_task: bool) -> None:
    """Add or replace an action as it is. A key that another action has stays with that one."""
    action, key = stored.action, stored.row["replay_key"]
    row = {name: value for name, value in stored.row.items() if name not in ("seq", "unknown_to_task")}
    row |= {"status": action.status, "action": action.model_dump_json(), "replay_key": None}
    row["task_id"] = action.task_id or row["task_id"]
    if not transaction.connection.execute(actions.update().filter_by(id=action.id), row).rowcount:
        transaction.connection.execute(actions.insert(), row | {"unknown_to_task": unknown_to_task})
    if key and not has_row(transaction, actions, project=action.project, replay_key=key):
        transaction.connection.execute(actions.update().filter_by(id=action.id), {"replay_key": key})


def _spend_keys_of_tasks_only_in(transaction: Transaction, newer: Reader) -> None:
    """Mark as spent the keys of lost tasks and missions that acted. One that did not act may simply run again."""
    whole = sa.func.coalesce(steps.c.mission_id, actions.c.task_id)
    acted = (
        sa.select(tasks.c.project, tasks.c.idempotency_key, tasks.c.id.label("task_id"))
        .add_columns(actions.c.id.label("action_id"))
        .select_from(actions.outerjoin(steps, steps.c.task_id == actions.c.task_id).join(tasks, tasks.c.id == whole))
        .where(actions.c.status.in_(ACTED), tasks.c.idempotency_key.is_not(None))
    )
    for row in newer.connection.execute(sa.union_all(acted, sa.select(spent_keys))).mappings().all():
        key = {name: row[name] for name in ("project", "idempotency_key")}
        if not (has_row(transaction, tasks, **key) or has_row(transaction, spent_keys, **key)):
            transaction.connection.execute(spent_keys.insert(), dict(row))


def hold_what_may_have_happened(store: Store, workflows: Workflows) -> None:
    """Put a restored home's open actions and tasks on hold for a person. Call it before any workflow runs."""
    with store.write() as transaction:
        void_revoked(transaction, None, "hub")  # by a restore, or before an upgrade
        restored, taken_in = last_event_of(transaction, RESTORED), last_event_of(transaction, _TAKEN_IN)
        if restored is None or (taken_in and taken_in.seq > restored.seq):
            return
        doubt = (
            f"This home was restored from a backup of {restored.data['taken_at']}, and this may have been done since."
        )
        for entry in events_after(transaction, restored.seq, None, kinds=[CARRIED_OVER]):
            action = get_action(transaction, entry.action_id or "")
            if action.status == "waiting":
                set_timer(workflows, transaction, action)
            elif action.task_id:
                record_action(transaction, action, "action.restored", "hub")  # a step follows its action's events
        for action in list_actions(transaction, None, {*UNCLAIMED, "running"}):
            if action.status == "waiting":
                answers = tuple(each.changed(void=True) for each in action.answers)
                save_action(
                    transaction, action.changed(reasons=(doubt, *action.reasons), answers=answers), "action.restored"
                )
            else:
                claimed = action if action.status == "running" else save_action(transaction, action.moved_to("running"))
                unknown = claimed.moved_to("unknown", doubt)
                save_action(transaction, unknown.changed(result=Outcome(status="unknown", output=doubt)))
        for task in () if restored.data["resume"] else list_tasks(transaction, None, {*ACTIVE, "waiting"}):
            if task.step is None and not (task.paused and task.paused.by_a_person):
                save_task(
                    transaction,
                    task.changed(paused=Pause(by="a restore", by_a_person=True)),
                    "task.paused",
                    {},
                    by="hub",
                )
        transaction.record(_TAKEN_IN, DEFAULT_PROJECT, "hub", {})
