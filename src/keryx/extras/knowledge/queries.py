"""The queries on a project's documents, notes, vectors and relations."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import PurePath

import sqlalchemy as sa

from keryx.core.principals import Reach
from keryx.db.reach import task_within
from keryx.db.schema import documents, knowledge_heads, notes, relations
from keryx.db.transaction import Reader, Transaction
from keryx.extras.knowledge.records import Collection, CollectionHead, Document, Note, Relation

_RANGE = 1 << 40
MAX_TERMS = 24
_RANKED = 3_000
"""Ranking costs time for each note that matches, so the commonest words are left out once so many do."""
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, in which each sign counts as a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]{{1,60}}")
_HUMP = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])")
_TOO_COMMON = re.compile(
    "an?|and|are|as|at|be|by|can|do|does|for|from|how|i|if|in|is|it|of|on|or|that|the|this|to|was|we|with"
    "|what|when|where|which|who|why"
)
_SQLITE_MATCHES = "FROM notes_text WHERE notes_text MATCH :query AND rowid BETWEEN :low AND :high LIMIT :most"
_POSTGRES_MATCHES = (
    "FROM notes WHERE lexemes @@ to_tsquery('english', :query) AND id BETWEEN :low AND :high LIMIT :most"
)


def _within(head: CollectionHead, column: sa.Column[int] = notes.c.id) -> sa.ColumnElement[bool]:
    return column.between(head.first_id, head.last_id)


def knowledge_head(reader: Reader, project: str, collection: Collection) -> CollectionHead | None:
    query = sa.select(knowledge_heads).filter_by(project=project, collection=collection)
    return next((CollectionHead(**row) for row in reader.connection.execute(query).mappings().all()), None)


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
    """Return the sources of the remembered tasks that are outside this reach."""
    if reach.limits is None:
        return set()
    query = sa.select(notes.c.source).where(notes.c.project == project, notes.c.source.startswith("task:"))
    is_reached = task_within(sa.func.substr(notes.c.source, len("task:") + 1), reach.limits)
    return set(reader.connection.scalars(query.where(~is_reached)))


def without_vectors(reader: Reader, head: CollectionHead, limit: int | None) -> list[int]:
    query = sa.select(notes.c.id).where(notes.c.vector_id.is_(None), _within(head))
    return list(reader.connection.scalars(query.order_by(notes.c.vector_id, notes.c.id.desc()).limit(limit)))


def vectors_after(reader: Reader, head: CollectionHead, vector_id: int) -> Iterator[Sequence[sa.Row[int, bytes]]]:
    """Yield the vectors newer than `vector_id`, with their notes' ids, in batches."""
    query = sa.select(notes.c.id, notes.c.vector).where(notes.c.vector_id.between(vector_id + 1, head.last_id))
    yield from reader.connection.execute(query).partitions(5_000)


def count_vectors(reader: Reader, head: CollectionHead) -> int:
    return reader.connection.scalars(sa.select(sa.func.count()).where(_within(head, notes.c.vector_id))).one()


def vectors_from(reader: Reader, project: str, source: str) -> list[bytes]:
    query = sa.select(notes.c.vector).filter_by(project=project, source=source)
    return [each for each in reader.connection.scalars(query) if each]


def list_relations(reader: Reader, project: str) -> list[Relation]:
    query = sa.select(*(column for column in relations.c if column.name != "project")).filter_by(project=project)
    return [Relation(**row) for row in reader.connection.execute(query).mappings()]


def open_collection(transaction: Transaction, project: str, collection: Collection) -> CollectionHead:
    if head := knowledge_head(transaction, project, collection):
        return head
    first = (transaction.connection.scalar(sa.select(sa.func.max(knowledge_heads.c.first_id))) or 0) + _RANGE
    head = CollectionHead(project=project, collection=collection, first_id=first, last_id=first)
    transaction.connection.execute(knowledge_heads.insert(), head.model_dump())
    return head


def save_knowledge_head(transaction: Transaction, head: CollectionHead) -> None:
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
    """Replace all notes and relations of a source."""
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
    """Store vectors, first dropping those of another model, since the two cannot be compared."""
    head = open_collection(transaction, project, collection)
    if head.model not in (None, model):
        transaction.connection.execute(notes.update().where(_within(head)), {"vector": None, "vector_id": None})
    rows = [
        {"of": id_, "vector_id": n, "vector": each} for n, (id_, each) in enumerate(vectors.items(), head.last_id + 1)
    ]
    if rows:
        transaction.connection.execute(notes.update().where(notes.c.id == sa.bindparam("of")), rows)
    save_knowledge_head(transaction, head.changed(last_id=head.last_id + len(rows), model=model))


def _terms(text: str) -> list[str]:
    """Split text into search terms, alike for both databases. `parseConfig` also gives `parse` and `config`."""
    words = _WORD.findall(unicodedata.normalize("NFKC", text))
    parts = [
        part for word in words if not word[1:].islower() and len(humps := _HUMP.findall(word)) > 1 for part in humps
    ]
    return [word.casefold() for word in words + parts]


def words_of(note: Note) -> str:
    return " ".join(_terms(f"{PurePath(note.source).stem if note.kind == 'passage' else ''} {note.text}"))


def matching_notes(reader: Reader, head: CollectionHead, query: str, limit: int) -> list[int]:
    """Return the ids of the notes that best match any of the query's words."""
    terms = list(dict.fromkeys(_terms(query)))
    terms = ([term for term in terms if not _TOO_COMMON.fullmatch(term)] or terms)[:MAX_TERMS]
    counts = dict(sorted(((term, _count_matches(reader, head, term)) for term in terms), key=lambda pair: pair[1]))
    counts = {term: count for term, count in counts.items() if count}
    rare = {
        term: counts[term] for term, total in zip(counts, accumulate(counts.values()), strict=True) if total <= _RANKED
    }
    if rare or not counts:
        return _ranked(reader, head, rare, "OR", limit) if rare else []
    return _ranked(reader, head, counts, "AND", limit) or _ranked(reader, head, counts, "OR", limit)


def _count_matches(reader: Reader, head: CollectionHead, term: str) -> int:
    matches, query = (_SQLITE_MATCHES, f'"{term}"') if reader.is_sqlite else (_POSTGRES_MATCHES, term)
    given = {"query": query, "low": head.first_id, "high": head.last_id, "most": _RANKED + 1}
    return int(reader.connection.scalar(sa.text(f"SELECT count(*) FROM (SELECT 1 {matches}) AS found"), given))


def _ranked(reader: Reader, head: CollectionHead, counts: dict[str, int], joint: str, limit: int) -> list[int]:
    given: dict[str, object] = {"low": head.first_id, "high": head.last_id, "most": _RANKED, "limit": limit}
    if reader.is_sqlite:
        given["query"] = f" {joint} ".join(f'"{term}"' for term in counts)
        found = f"SELECT rowid AS id, -bm25(notes_text) AS score {_SQLITE_MATCHES}"
    else:  # ts_rank does not know how rare a word is
        given["query"] = (" & " if joint == "AND" else " | ").join(counts)
        given |= {f"term{n}": term for n, term in enumerate(counts)}
        weights = [math.log(1 + (head.last_id - head.first_id) / count) for count in counts.values()]
        ranks = (f"{each} * ts_rank(lexemes, to_tsquery('english', :term{n}), 1)" for n, each in enumerate(weights))
        found = f"SELECT id, {' + '.join(ranks)} AS score {_POSTGRES_MATCHES}"
    return list(
        reader.connection.scalars(sa.text(f"SELECT id FROM ({found}) AS found ORDER BY score DESC LIMIT :limit"), given)
    )
