"""An in-memory index of one collection's vectors. It is only a cache of the database."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keryx.db.transaction import Reader
from keryx.extras.knowledge.queries import count_vectors, vectors_after
from keryx.extras.knowledge.records import CollectionHead

FAISS_FROM = 50_000
_MOST_REMOVED = 100

Matrix = NDArray[np.float32]


def matrix_of(vectors: Sequence[bytes]) -> Matrix:
    return np.frombuffer(b"".join(vectors), "<f4").reshape(len(vectors), -1)


def centre_of(vectors: Sequence[bytes]) -> bytes:
    mean = matrix_of(vectors).mean(axis=0)
    return bytes((mean / (np.linalg.norm(mean) or 1)).astype("<f4").tobytes())


class _Exact:
    def __init__(self, width: int) -> None:
        self._rows: Matrix = np.empty((0, width), np.float32)

    def add(self, rows: Matrix) -> None:
        self._rows = np.concatenate([self._rows, rows])

    def search(self, query: Matrix, count: int) -> tuple[Any, Any]:
        scores = np.einsum("ij,j->i", self._rows, query[0])  # BLAS's threads would fight the model's
        best = np.argpartition(-scores, count - 1)[:count]
        best = best[np.argsort(-scores[best])]
        return [scores[best]], [best]


def _compressed(width: int) -> Any:
    """Build a Faiss index with one byte for each dimension, which takes a quarter of the memory and time."""
    import faiss

    index = faiss.IndexScalarQuantizer(width, faiss.ScalarQuantizer.QT_8bit_uniform, faiss.METRIC_INNER_PRODUCT)
    reach = 6 / width**0.5  # six standard deviations of a unit vector's components
    index.train(np.array([[-reach] * width, [reach] * width], np.float32))
    return index


class VectorIndex:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._index: Any = None
        self._ids: list[int] = []
        self._built: tuple[CollectionHead, str] | None = None
        self._read_to = 0

    def nearest(self, reader: Reader, head: CollectionHead, kind: str, query: bytes, count: int) -> dict[int, float]:
        """Return the nearest notes' ids with their cosines, best first. Some may have been removed since."""
        with self._lock:
            built = self._built
            if built is None or self._is_stale(*built, head, kind):
                is_large = kind == "faiss" or (kind == "auto" and count_vectors(reader, head) >= FAISS_FROM)
                self._index = (_compressed if is_large else _Exact)(len(query) // 4)
                self._ids, self._read_to, self._built = [], head.first_id, (built := (head, kind))
            try:
                for rows in vectors_after(reader, head, self._read_to) if head.last_id > self._read_to else ():
                    self._index.add(matrix_of([vector for _, vector in rows]))
                    self._ids += [id_ for id_, _ in rows]
            except BaseException:
                self._built = None
                raise
            self._read_to = max(self._read_to, head.last_id)
            if not (count := min(count + max(0, head.removed - built[0].removed), len(self._ids))):
                return {}
            scores, positions = self._index.search(matrix_of([query]), count)
            return {self._ids[position]: float(score) for position, score in zip(positions[0], scores[0], strict=True)}

    def _is_stale(self, then: CollectionHead, its_kind: str, head: CollectionHead, kind: str) -> bool:
        has_outgrown = (
            kind == "auto" and isinstance(self._index, _Exact) and len(self._ids) >= FAISS_FROM + _MOST_REMOVED
        )
        has_holes = head.removed - then.removed > max(_MOST_REMOVED, len(self._ids) // 50)
        return (then.model, its_kind) != (head.model, kind) or has_outgrown or has_holes
