"""Computing embeddings with fastembed."""

import importlib.util
import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keryx.core.errors import Unavailable
from keryx.core.home import Home
from keryx.extras.knowledge.records import Note
from keryx.extras.settings import KnowledgeConfig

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
