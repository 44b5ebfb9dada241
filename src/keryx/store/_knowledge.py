"""A project's documents, notes, vectors and relations."""

from collections.abc import Iterator, Mapping, Sequence

import sqlalchemy as sa

from keryx.model.knowledge import Collection, Document, Head, Note, Relation
from keryx.model.reach import Reach
from keryx.store._full_text import words_of
from keryx.store._reach import task_within
from keryx.store._schema import documents, knowledge_heads, notes, relations
from keryx.store._transaction import Reader, Transaction

_RANGE = 1 << 40


def _within(head: Head, column: sa.Column[int] = notes.c.id) -> sa.ColumnElement[bool]:
    return column.between(head.first_id, head.last_id)


def knowledge_head(reader: Reader, project: str, collection: Collection) -> Head | None:
    query = sa.select(knowledge_heads).filter_by(project=project, collection=collection)
    return next((Head(**row) for row in reader.connection.execute(query).mappings().all()), None)


def list_documents(reader: Reader, project: str) -> list[Document]:
    query = sa.select(*(documents.c[name] for name in Document.model_fields)).filter_by(project=project)
    return [Document(**row) for row in reader.connection.execute(query.order_by(documents.c.path)).mappings()]


def get_notes(reader: Reader, ids: Sequence[int]) -> dict[int, Note]:
    rows = reader.connection.execute(sa.select(notes.c.id, notes.c.note).where(notes.c.id.in_(ids)))
    return {id_: Note.model_validate_json(text) for id_, text in rows}


def notes_from(reader: Reader, project: str, source: str) -> list[Note]:
    query = sa.select(notes.c.note).filter_by(project=project, source=source).order_by(notes.c.id)
    return [Note.model_validate_json(text) for text in reader.connection.scalars(query)]


def sources_beyond(reader: Reader, project: str, reach: Reach) -> set[str]:
    """The sources of what is remembered of tasks that are beyond this reach."""
    if reach.limits is None:
        return set()
    query = sa.select(notes.c.source).where(notes.c.project == project, notes.c.source.startswith("task:"))
    is_reached = task_within(sa.func.substr(notes.c.source, len("task:") + 1), reach.limits)
    return set(reader.connection.scalars(query.where(~is_reached)))


def without_vectors(reader: Reader, head: Head, limit: int | None) -> list[int]:
    query = sa.select(notes.c.id).where(notes.c.vector_id.is_(None), _within(head))
    return list(reader.connection.scalars(query.order_by(notes.c.vector_id, notes.c.id.desc()).limit(limit)))


def vectors_after(reader: Reader, head: Head, vector_id: int) -> Iterator[Sequence[sa.Row[int, bytes]]]:
    """With their notes' ids, some at a time."""
    query = sa.select(notes.c.id, notes.c.vector).where(notes.c.vector_id.between(vector_id + 1, head.last_id))
    yield from reader.connection.execute(query).partitions(5_000)


def count_vectors(reader: Reader, head: Head) -> int:
    return reader.connection.scalars(sa.select(sa.func.count()).where(_within(head, notes.c.vector_id))).one()


def vectors_from(reader: Reader, project: str, source: str) -> list[bytes]:
    query = sa.select(notes.c.vector).filter_by(project=project, source=source)
    return [each for each in reader.connection.scalars(query) if each]


def list_relations(reader: Reader, project: str) -> list[Relation]:
    query = sa.select(*(column for column in relations.c if column.name != "project")).filter_by(project=project)
    return [Relation(**row) for row in reader.connection.execute(query).mappings()]


def open_collection(transaction: Transaction, project: str, collection: Collection) -> Head:
    if head := knowledge_head(transaction, project, collection):
        return head
    first = (transaction.connection.scalar(sa.select(sa.func.max(knowledge_heads.c.first_id))) or 0) + _RANGE
    head = Head(project=project, collection=collection, first_id=first, last_id=first)
    transaction.connection.execute(knowledge_heads.insert(), head.model_dump())
    return head


def save_knowledge_head(transaction: Transaction, head: Head) -> None:
    place = {"project": head.project, "collection": head.collection}
    transaction.connection.execute(knowledge_heads.update().filter_by(**place), head.model_dump(exclude={*place}))


def replace_source(
    transaction: Transaction,
    project: str,
    collection: Collection,
    source: str,
    new: Sequence[Note] = (),
    links: Sequence[Relation] = (),
) -> None:
    """All that it said before goes."""
    head, place = open_collection(transaction, project, collection), {"project": project, "source": source}
    removed = transaction.connection.execute(notes.delete().filter_by(**place)).rowcount
    transaction.connection.execute(relations.delete().filter_by(**place))
    rows = [
        {**place, "id": id_, "note": note.model_dump_json(exclude_defaults=True), "words": words_of(note)}
        for id_, note in enumerate(new, head.last_id + 1)
    ]
    stated = [{**place, **each.model_dump(include={"subject", "relation", "object"})} for each in links]
    for table, values in ((notes, rows), (relations, stated)):
        if values:
            transaction.connection.execute(table.insert(), values)
    save_knowledge_head(transaction, head.changed(last_id=head.last_id + len(rows), removed=head.removed + removed))


def save_document(transaction: Transaction, project: str, document: Document) -> None:
    transaction.connection.execute(documents.delete().filter_by(project=project, path=document.path))
    transaction.connection.execute(documents.insert(), {"project": project, **document.model_dump()})


def remove_document(transaction: Transaction, project: str, path: str) -> None:
    transaction.connection.execute(documents.delete().filter_by(project=project, path=path))
    replace_source(transaction, project, "documents", path)


def save_vectors(
    transaction: Transaction, project: str, collection: Collection, model: str, vectors: Mapping[int, bytes]
) -> None:
    """Those of another model go, since the two cannot be compared."""
    head = open_collection(transaction, project, collection)
    if head.model not in (None, model):
        transaction.connection.execute(notes.update().where(_within(head)), {"vector": None, "vector_id": None})
    rows = [
        {"of": id_, "vector_id": n, "vector": each} for n, (id_, each) in enumerate(vectors.items(), head.last_id + 1)
    ]
    if rows:
        transaction.connection.execute(notes.update().where(notes.c.id == sa.bindparam("of")), rows)
    save_knowledge_head(transaction, head.changed(last_id=head.last_id + len(rows), model=model))
