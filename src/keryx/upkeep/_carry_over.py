"""What a restored database takes over from the home that it replaces, so that nothing comes back or acts twice."""

import contextlib
import filecmp
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from keryx.access import narrow_credentials, repeat_revocations
from keryx.model.action import OPEN, REFUSED, UNCLAIMED, Action
from keryx.model.errors import KeryxError
from keryx.model.home import Home
from keryx.model.journal import CARRIED_OVER, STILL_REJECTED, Head
from keryx.model.record import Record
from keryx.store import Reader, Store, Transaction, dump_sqlite, is_sound
from keryx.store._actions import get_action, record_action
from keryx.store._journal import break_in_chain, last_pruned_entry, last_word_on
from keryx.store._restores import (
    action_statuses,
    distrust_credentials,
    has_entry,
    has_task,
    put_action,
    spend_keys_of_tasks_only_in,
    stored_actions,
    trust_credentials,
    untrusted_restore_date,
)
from keryx.store._retention import last_words
from keryx.store._tasks import get_task


class CarriedOver(Record):
    gap: str | None
    """Why it is not known all that happened after the backup. Null if it is."""
    actions: int = 0
    forgotten: tuple[str, ...] = ()
    """Who was given a credential after the backup, and needs a new one."""


def carry_over(home: Home, staged: Home, store: Store, head: Head) -> CarriedOver:
    """Into `store`, the staged backup's, whose journal ended at `head`. No hub may be running in `home`."""
    if not home.database.exists():
        return CarriedOver(gap=_no_database(home))
    try:
        with _copy_of(home, staged.root / "replaced") as replaced, store.write() as restored:
            gap = _gap(home, staged, replaced, restored, head)
            if gap:
                repeat_revocations(restored, replaced)
            forgotten = () if gap else narrow_credentials(restored, replaced)
            actions = _carry_actions(restored, replaced, is_newer=gap is None)
            spend_keys_of_tasks_only_in(restored, replaced)
            _carry_rejections(restored, replaced)
            if gap is None and untrusted_restore_date(replaced):
                gap = "the replaced home was itself restored, and not yet trusted"
            if gap:
                distrust_credentials(
                    restored, untrusted_restore_date(restored) or ""
                )  # what has just been carried over too
            else:
                trust_credentials(restored)
            return CarriedOver(gap=gap, actions=actions, forgotten=tuple(forgotten))
    except (KeryxError, sa.exc.SQLAlchemyError, ValueError) as error:
        cause = str(error if isinstance(error, KeryxError) else type(error).__name__)
        return CarriedOver(gap=f"the replaced home's database cannot be read ({cause})")


def _no_database(home: Home) -> str:
    return _not_the_one_in_use(home) or "there is no newer home here"


def _not_the_one_in_use(home: Home) -> str | None:
    """After `keryx db copy`, a home keeps a SQLite file that knows nothing of what came later."""
    try:
        return "the replaced home's database is on PostgreSQL" if home.read_config().database_url else None
    except KeryxError:
        return "the replaced home's config.toml cannot be read, so its database may be elsewhere"


@contextlib.contextmanager
def _copy_of(home: Home, folder: Path) -> Iterator[Reader]:
    """Opening a database may migrate it, and the original is to be kept as it is."""
    folder.mkdir(exist_ok=True)
    dump_sqlite(home.database, (copy := Home(folder)).database)
    with contextlib.closing(Store(copy, "")) as store, store.read() as reader:
        yield reader


def _gap(home: Home, staged: Home, replaced: Reader, restored: Reader, head: Head) -> str | None:
    if elsewhere := _not_the_one_in_use(home):
        return elsewhere
    if not is_sound(home.database) or break_in_chain(replaced):
        return "the replaced home's database is damaged"
    if (
        last_pruned_entry(replaced).seq > head.seq
    ):  # its journal is pruned past the backup; a home keeps its key and its actions
        keys = sorted(file.name for file in (home.root / "keys").glob("*"))
        same_keys = filecmp.cmpfiles(home.root / "keys", staged.root / "keys", keys, shallow=False)[0]
        is_later = bool(same_keys) and action_statuses(restored).keys() <= action_statuses(replaced).keys()
    else:
        is_later = head.seq > 0 and has_entry(replaced, head)
    return None if is_later else "the replaced home did not go on from this backup"


def _carry_actions(restored: Transaction, replaced: Reader, *, is_newer: bool) -> int:
    """With their keys and outcomes. Where either side may be the later one, an action only moves on."""
    known, count = action_statuses(restored), 0
    for stored in stored_actions(replaced):
        action, before = stored.action, known.get(stored.action.id)
        if before is None:
            if action.task_id and action.performed_by == "asker":
                continue  # a yes to an agent's own call, which holds only within its attempt
        elif is_newer:
            if before not in OPEN:  # it had ended; but its callback may have gone out since, or its key been freed
                put_action(restored, stored._replace(action=get_action(restored, action.id)), unknown_to_task=False)
                continue
        elif before not in OPEN or action.status in UNCLAIMED:
            continue
        action = _without_lost_tasks(restored, replaced, action)
        is_news = action.task_id is not None and action.status not in REFUSED
        put_action(restored, stored._replace(action=action), unknown_to_task=is_news)
        record_action(restored, action, CARRIED_OVER, "hub")
        count += action.status != before
    return count


def _without_lost_tasks(restored: Reader, replaced: Reader, action: Action) -> Action:
    """Unlink it from tasks that the backup lacks. A lost step's action passes to its mission, if that is there."""
    lost = {each for each in (action.task_id, action.snapshot_of) if each and not has_task(restored, each)}
    if lost and action.status in UNCLAIMED:
        action = action.moved_to("cancelled", f"A restore removed its task, {min(lost)}, before it ran.")
    links: dict[str, str | None] = {name: None for name in ("task_id", "snapshot_of") if getattr(action, name) in lost}
    if action.task_id and action.task_id in lost and (mission_id := get_task(replaced, action.task_id).mission_id):
        links["task_id"] = mission_id if has_task(restored, mission_id) else None
    return action.changed(**links)


def _carry_rejections(restored: Transaction, replaced: Reader) -> None:
    """Or the gate would take a result that a person rejected for a verified one."""
    for word in last_words(replaced):
        result = word.data["result"]
        if word.kind != "task.accepted" and last_word_on(restored, word.project, str(result)) != "task.rejected":
            restored.record(STILL_REJECTED, word.project, word.principal, {"result": result})
