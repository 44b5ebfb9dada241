"""Search: full text alone, or fused with embeddings, which fastembed computes."""

import importlib.util
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keryx.core.errors import DatabaseLost, Unavailable
from keryx.core.home import Home
from keryx.db.store import Store
from keryx.db.transaction import Reader
from keryx.extras.knowledge.queries import (
    get_notes,
    knowledge_head,
    matching_notes,
    save_vectors,
    vectors_from,
    without_vectors,
)
from keryx.extras.knowledge.records import Collection, CollectionHead, Hit, Hits, Note, Relation
from keryx.extras.settings import KnowledgeConfig

if TYPE_CHECKING:
    from keryx.extras.knowledge.vectors import VectorIndex

_CANDIDATES = 50
_FUSION = 60  # the constant of reciprocal rank fusion, as its authors chose it
_RELATED, _SIMILAR = 0.2, 0.5
"""Cosine thresholds: a search hit needs the first, and a similar note the second."""
_BATCH = 64
_DEFAULT = KnowledgeConfig.model_fields["model"].default
_RETRY_SECONDS = 300
_AT_ONCE = 8


def has_embeddings(config: KnowledgeConfig) -> bool:
    return config.embeddings and importlib.util.find_spec("fastembed") is not None


class Embedder:
    """Embeds text as unit vectors, packed as float32 bytes. The model loads at first use."""

    def __init__(self, home: Home, name: str, folder: Path | None) -> None:
        self._home, self.name, self._folder = home, name, folder
        self._model: Any = None
        self._failure: tuple[float, str] | None = None
        self._lock = threading.Lock()

    def of_notes(self, notes: Sequence[Note]) -> list[bytes]:
        """Embed the notes, batched by length, since a batch is padded to its longest text."""
        order = sorted(range(len(notes)), key=lambda position: len(notes[position].text))
        vectors = self._loaded().passage_embed([notes[position].text for position in order], batch_size=_AT_ONCE)
        return [_packed(vector) for _, vector in sorted(zip(order, vectors, strict=True), key=lambda pair: pair[0])]

    def of_query(self, query: str) -> bytes:
        return _packed(next(iter(self._loaded().query_embed(query))))

    def _loaded(self) -> Any:
        with self._lock:
            if self._failure and time.monotonic() < self._failure[0]:  # else each search would wait for the network
                raise Unavailable(self._failure[1])
            try:
                self._model = self._model or self._load()
            except Exception as error:
                cause = f"the model {self.name} did not load ({' '.join(str(error).split())[:300]}); see [knowledge]"
                self._failure = time.monotonic() + _RETRY_SECONDS, cause
                raise Unavailable(cause) from None
            return self._model

    def _load(self) -> Any:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        if _DEFAULT not in {each["model"] for each in TextEmbedding.list_supported_models()}:
            TextEmbedding.add_custom_model(_DEFAULT, PoolingType.MEAN, True, ModelSource(hf=_DEFAULT), 384)
        cache = os.environ.get("FASTEMBED_CACHE_PATH") or str(self._home.folder("models"))
        return TextEmbedding(self.name, cache, specific_model_path=self._folder and str(self._folder))


def _packed(vector: Any) -> bytes:
    return bytes((vector / ((vector @ vector) ** 0.5 or 1)).astype("<f4").tobytes())


class Library:
    """Searches a home's knowledge. It keeps the model and the vectors loaded, so make one for each process."""

    def __init__(self, home: Home, store: Store) -> None:
        self.home, self.store = home, store
        self._embedders: dict[tuple[str, Path | None], Embedder] = {}
        self._indexes: dict[int, VectorIndex] = {}

    def search(
        self,
        config: KnowledgeConfig,
        project: str,
        collection: Collection,
        query: str,
        limit: int,
        wanted: Callable[[Note], bool] = lambda note: True,
    ) -> Hits:
        vector, why_not = self._vector_of(config, project, collection, query)
        with self.store.read() as reader:
            if (head := knowledge_head(reader, project, collection)) is None:
                return Hits(hits=(), mode="full_text", note="Nothing is known yet; see `keryx knowledge add`.")
            rankings = [matching_notes(reader, head, query, _CANDIDATES)]
            if vector and head.model == config.model:
                rankings.append(
                    [id_ for id_, cosine in self._nearest(reader, config, head, vector) if cosine >= _RELATED]
                )
                why_not = "Some of it is not embedded yet." if without_vectors(reader, head, 1) else None
            hits = tuple(_best(reader, _fused(rankings), limit, wanted))
        return Hits(hits=hits, mode="hybrid" if len(rankings) > 1 else "full_text", note=why_not)

    def similar(self, config: KnowledgeConfig, project: str, source: str, limit: int) -> list[Relation]:
        """Return links from a document, a fact or a task to those that are most like it."""
        if not has_embeddings(config):
            return []
        from keryx.extras.knowledge.vectors import centre_of

        self._embed_new_memories(config, project)
        found: dict[str, float] = {}
        with self.store.read() as reader:
            heads = [knowledge_head(reader, project, "documents"), knowledge_head(reader, project, "memory")]
            own = heads[not source.startswith("/")]
            vectors = vectors_from(reader, project, source)
            for head in (each for each in heads if vectors and each and own and each.model == own.model):
                nearest = dict(self._nearest(reader, config, head, centre_of(vectors), len(vectors)))
                for id_, note in get_notes(
                    reader, [id_ for id_, cosine in nearest.items() if cosine >= _SIMILAR]
                ).items():
                    found[note.source] = max(found.get(note.source, 0), nearest[id_])
        best = sorted(found.keys() - {source}, key=lambda other: -found[other])[:limit]
        return [
            Relation(subject=source, relation="similar_to", object=each, source=f"cosine {found[each]:.2f}")
            for each in best
        ]

    def embed(
        self, config: KnowledgeConfig, project: str, collection: Collection, most: int | None = None
    ) -> Iterator[tuple[int, int]]:
        """Embed and store the notes that have no vector yet. Yields how many are done, and the total."""
        with self.store.read() as reader:
            head = knowledge_head(reader, project, collection)
        if head is None:
            return
        if head.model not in (None, config.model):
            self._embedder(config).of_query("test")  # keep the old vectors unless the new model loads
            with self.store.write() as transaction:
                save_vectors(transaction, project, collection, config.model, {})
        with self.store.read() as reader:
            ids = without_vectors(reader, head, most)
        for start in range(0, len(ids), _BATCH):
            with self.store.read() as reader:
                notes = get_notes(reader, ids[start : start + _BATCH])
            vectors = dict(zip(notes, self._embedder(config).of_notes(list(notes.values())), strict=True))
            with self.store.write() as transaction:
                save_vectors(transaction, project, collection, config.model, vectors)
            yield min(start + _BATCH, len(ids)), len(ids)

    def _vector_of(
        self, config: KnowledgeConfig, project: str, collection: Collection, query: str
    ) -> tuple[bytes | None, str | None]:
        """Return the query's vector, or else the reason why embeddings are on but cannot be used."""
        if not has_embeddings(config):
            return None, None
        if collection == "memory" and (problem := self._embed_new_memories(config, project)):
            return None, problem
        with self.store.read() as reader:
            head = knowledge_head(reader, project, collection)
        if head is None or head.last_id == head.first_id:
            return None, None
        if head.model != config.model:
            return None, f"Nothing is embedded with {config.model} yet; `keryx knowledge add` does that."
        try:
            return self._embedder(config).of_query(query), None
        except Unavailable as error:
            return None, str(error)

    def _embed_new_memories(self, config: KnowledgeConfig, project: str) -> str | None:
        try:
            list(self.embed(config, project, "memory", _BATCH))
        except DatabaseLost:
            raise
        except Unavailable as error:
            return str(error)
        return None

    def _embedder(self, config: KnowledgeConfig) -> Embedder:
        if (embedder := self._embedders.get(key := (config.model, config.model_folder))) is None:
            self._embedders = {key: (embedder := Embedder(self.home, *key))}
        return embedder

    def _nearest(
        self, reader: Reader, config: KnowledgeConfig, head: CollectionHead, vector: bytes, spare: int = 0
    ) -> list[tuple[int, float]]:
        from keryx.extras.knowledge.vectors import VectorIndex

        index = self._indexes.setdefault(head.first_id, VectorIndex())
        return list(index.nearest(reader, head, config.index, vector, _CANDIDATES + spare).items())


def _fused(rankings: Sequence[Sequence[int]]) -> list[tuple[int, float]]:
    scores: dict[int, float] = defaultdict(float)
    for ranking in rankings:
        for rank, id_ in enumerate(ranking, 1):
            scores[id_] += 1 / (_FUSION + rank)
    return sorted(scores.items(), key=lambda pair: -pair[1])


def _best(reader: Reader, ranked: list[tuple[int, float]], limit: int, wanted: Callable[[Note], bool]) -> Iterator[Hit]:
    while ranked and limit:
        some, ranked = dict(ranked[:limit]), ranked[limit:]
        notes = get_notes(reader, list(some))
        for id_ in (each for each in some if each in notes and wanted(notes[each])):
            limit -= 1
            yield Hit(**dict(notes[id_]), score=round(some[id_], 5))
