"""Full-text search of notes: FTS5 on SQLite, and a tsvector on PostgreSQL."""

import math
import re
import unicodedata
from itertools import accumulate
from pathlib import PurePath

import sqlalchemy as sa

from keryx.model.knowledge import Head, Note
from keryx.store._transaction import Reader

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


def _terms(text: str) -> list[str]:
    """Both databases get the same words, with `parseConfig` also as `parse` and `config`."""
    words = _WORD.findall(unicodedata.normalize("NFKC", text))
    parts = [
        part for word in words if not word[1:].islower() and len(humps := _HUMP.findall(word)) > 1 for part in humps
    ]
    return [word.casefold() for word in words + parts]


def words_of(note: Note) -> str:
    return " ".join(_terms(f"{PurePath(note.source).stem if note.kind == 'passage' else ''} {note.text}"))


def matching_notes(reader: Reader, head: Head, query: str, limit: int) -> list[int]:
    """The ids of the notes that best match any of the query's words."""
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


def _count_matches(reader: Reader, head: Head, term: str) -> int:
    matches, query = (_SQLITE_MATCHES, f'"{term}"') if reader.is_sqlite else (_POSTGRES_MATCHES, term)
    given = {"query": query, "low": head.first_id, "high": head.last_id, "most": _RANKED + 1}
    return int(reader.connection.scalar(sa.text(f"SELECT count(*) FROM (SELECT 1 {matches}) AS found"), given))


def _ranked(reader: Reader, head: Head, counts: dict[str, int], joint: str, limit: int) -> list[int]:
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
