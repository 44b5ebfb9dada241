"""Memory: facts that people and agents state, and what came of the project's tasks."""

import hashlib
from dataclasses import dataclass

from keryx.core.errors import Forbidden, NotFound
from keryx.core.principals import GRANTS, Principal
from keryx.core.records import now, shorten
from keryx.core.redaction import Redactor
from keryx.db.journal import events_after
from keryx.db.store import Store
from keryx.extras.knowledge.queries import (
    knowledge_head,
    notes_from,
    open_collection,
    replace_source,
    save_knowledge_head,
    sources_beyond,
)
from keryx.extras.knowledge.records import Note, Relation
from keryx.tasks.queries import get_state, get_task
from keryx.tasks.records import Task

_ENDINGS = ("task.finished", "task.accepted", "task.rejected", "task.unrejected")
_AT_ONCE = 200


@dataclass(frozen=True)
class Memory:
    store: Store
    redactor: Redactor
    project: str

    def remember(self, who: Principal, text: str, cites: str | None, *triples: tuple[str, str, str]) -> Note:
        """Store a fact. The same statement by the same principal is stored only once."""
        text, cites = self.redactor.text(text), cites and self.redactor.text(cites)
        source = f"fact:{hashlib.sha256(repr((who.id, text, cites, triples)).encode()).hexdigest()[:12]}"
        note = Note(kind="fact", source=source, text=text, by=who.name, by_id=who.id, at=now(), cites=cites)
        # An empty subject stands for the fact itself.
        links = [
            Relation(
                subject=self.redactor.text(first) or source,
                relation=name,
                object=self.redactor.text(last),
                source=source,
            )
            for first, name, last in triples
        ]
        with self.store.write() as transaction:
            if known := notes_from(transaction, self.project, source):
                return known[0]
            replace_source(transaction, self.project, "memory", source, [note], links)
            transaction.record("knowledge.remembered", self.project, who.name, {"source": source})
        return note

    def forget(self, who: Principal, source: str) -> Note:
        beyond = self.sources_beyond(who)
        with self.store.write() as transaction:
            known = [each for each in notes_from(transaction, self.project, source) if each.kind != "passage"]
            if not known or source in beyond:
                raise NotFound(f"nothing is remembered as {source[:100]!r}; give a `source` such as fact:1a2b3c4d5e6f")
            if known[0].by_id != who.id and "decide" not in GRANTS[who.role]:
                raise Forbidden("an agent may forget only the facts that it stated itself")
            replace_source(transaction, self.project, "memory", source)
            transaction.record("knowledge.forgotten", self.project, who.name, {"source": source})
        return known[0]

    def sources_beyond(self, who: Principal) -> set[str]:
        """Bring memory up to date, and name the tasks in it that `who` does not reach."""
        self.take_in_tasks()
        with self.store.read() as reader:
            return sources_beyond(reader, self.project, who.reach)

    def take_in_tasks(self) -> None:
        """Add finished tasks to memory from the journal. This runs when memory is read, so tasks pay nothing."""
        while True:
            with self.store.read() as reader:
                head, end = knowledge_head(reader, self.project, "memory"), reader.head().seq
                cursor = head.cursor if head else 0
                events = events_after(reader, cursor, _AT_ONCE, project=self.project, kinds=_ENDINGS, until=end)
            if head and not events and end - cursor < 50 * _AT_ONCE:
                return
            with self.store.write() as transaction:
                for task_id in dict.fromkeys(each.task_id or "" for each in events):
                    task = get_task(transaction, task_id)
                    if task.step is None and get_state(transaction, task.id).single_turn is None:
                        replace_source(transaction, self.project, "memory", f"task:{task.id}", *self._lessons(task))
                head = open_collection(transaction, self.project, "memory")
                save_knowledge_head(
                    transaction, head.changed(cursor=max(head.cursor, events[-1].seq if events else end))
                )

    def _lessons(self, task: Task) -> tuple[list[Note], list[Relation]]:
        """Turn a task's outcome into notes and relations, leaving out the agent's report and hidden checks."""
        goal, source = shorten(task.goal, 700), f"task:{task.id}"
        is_good = False
        if task.acceptance and task.acceptance.decision == "rejected":
            text = f"A person rejected the result of this task: {goal}\n{shorten(task.acceptance.note, 500)}"
        elif task.verdict == "refuted":
            causes = [each.message for each in task.findings if each.effect == "refutes" and not each.hidden]
            text = f"This task was refuted, so do not rely on its result: {goal}\n{shorten(' '.join(causes), 500)}"
        elif task.is_proved:
            is_good, checks = True, [each.label for each in task.checks if not each.hidden]
            text = f"This task was verified: {goal}\nIts checks: {shorten('; '.join(checks), 500) or 'hidden'}"
        else:
            return [], []
        facts = {"by": task.submitted_by, "at": task.updated_at, "receipt": task.receipt}
        note = Note(
            kind="task" if is_good else "warning", source=source, text=self.redactor.text(text.strip()), **facts
        )
        link = Relation(
            subject=source,
            relation="verified_in" if is_good else "failed_in",
            object=task.workspace or "",
            source=source,
        )
        return [note], [link] * bool(task.workspace)
