"""Reading the journal by cursor. Entries are numbered in the order of their commits, so none is skipped or repeated."""

from dataclasses import dataclass

from keryx.core.errors import Conflict
from keryx.core.operations import handles
from keryx.core.principals import Caller
from keryx.db.journal import events_after, last_pruned_entry
from keryx.db.store import Store
from keryx.db.waiters import ANY_EVENT, Waiters
from keryx.tasks.queries import find_task
from keryx.tasks.views.operations import (
    EVENTS_READ,
    FROM_NOW,
    JOURNAL,
    EventPage,
    EventsRead,
    JournalPage,
    JournalQuery,
)

_SEARCHED_AT_ONCE = 20_000


@dataclass(frozen=True)
class EventReading:
    store: Store
    waiters: Waiters

    @handles(EVENTS_READ)
    async def read(self, caller: Caller, request: EventsRead) -> EventPage:
        reach, kinds = caller.principal.reach, _kinds(request.kind)
        with self.store.read() as reader:
            task_ids = [find_task(reader, request.task_id, reach).id] if request.task_id else []
            mission_id = find_task(reader, request.mission_id, reach).id if request.mission_id else None
            end, start = reader.head().seq, last_pruned_entry(reader).seq
        cursor = end if request.after == FROM_NOW else request.after or start
        if cursor < start:
            raise Conflict(f"the entries after {cursor} and up to {start} were pruned; go on after {start}")
        if cursor > end:
            raise Conflict(
                f"the cursor {cursor} is past the journal's end: it is from another hub, or from before a restore"
            )

        def look() -> EventPage:
            nonlocal cursor
            with self.store.read() as reader:
                end = reader.head().seq
                until = end if task_ids else min(end, cursor + _SEARCHED_AT_ONCE)
                found = events_after(
                    reader,
                    cursor,
                    request.limit,
                    project=reach,
                    task_ids=task_ids,
                    mission_id=mission_id,
                    kinds=kinds,
                    until=until,
                )
            cursor = found[-1].seq if len(found) == request.limit else until
            return EventPage(events=tuple(found), cursor=cursor, more=cursor < end)

        subject = task_ids[0] if task_ids else ANY_EVENT
        return await self.waiters.until(
            subject, request.wait_seconds, look, lambda page: bool(page.events or page.more)
        )

    @handles(JOURNAL)
    def newest(self, caller: Caller, request: JournalQuery) -> JournalPage:
        reach = caller.principal.reach
        with self.store.read() as reader:
            task_ids = [find_task(reader, request.task_id, reach).id] if request.task_id else []
            end = reader.head().seq
            until = min(end, request.before - 1) if request.before else end
            after = (
                0
                if task_ids or until - _SEARCHED_AT_ONCE <= last_pruned_entry(reader).seq
                else until - _SEARCHED_AT_ONCE
            )
            found = events_after(
                reader,
                after,
                request.limit + 1,
                project=reach,
                task_ids=task_ids,
                kinds=_kinds(request.kind),
                until=until,
                newest_first=True,
            )
        following = found[-2].seq if len(found) > request.limit else after + 1 if after else None
        return JournalPage(events=tuple(found[: request.limit]), next=following, cursor=end)


def _kinds(listed: str) -> list[str]:
    return [kind.strip() for kind in listed.replace("\0", "").split(",") if kind.strip()]
