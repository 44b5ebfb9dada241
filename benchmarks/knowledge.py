"""Knowledge: how well it finds, how fast at 100,000 passages, and what a rescan costs.

Recall: the corpus is the top-level modules of Python's standard library, with every docstring blanked. A query is the
first sentence of a function's docstring, and it is found if one of ten hits overlaps that function.

Speed: the passages are real, from the Python files of this environment. Embedding them all would take an hour, so
their vectors are random. That costs an exhaustive index the same. Each query is embedded by the real model.
"""

import ast
import random
import shutil
import statistics
import sysconfig
import tempfile
import time
from pathlib import Path

import numpy as np

from keryx.core.home import Home
from keryx.extras.knowledge.library import Library
from keryx.extras.knowledge.queries import knowledge_head, save_vectors, without_vectors
from keryx.extras.knowledge.scan import passages_of
from keryx.extras.settings import KnowledgeConfig
from tests.support.machine import Machine

QUERIES, PASSAGES = 500, 100_000
STDLIB, INSTALLED = (Path(sysconfig.get_paths()[name]) for name in ("stdlib", "purelib"))
FULL_TEXT, HYBRID = KnowledgeConfig(embeddings=False), KnowledgeConfig()


def without_docstrings(folder: Path) -> list[tuple[str, str, range]]:
    """Writes the corpus. Returns each query, with its file and its function's lines."""
    folder.mkdir()
    queries = []
    for file in sorted(STDLIB.glob("[a-z]*.py")):
        lines = (text := file.read_text()).split("\n")
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and (doc := ast.get_docstring(node)):
                for number in range(node.body[0].lineno - 1, node.body[0].end_lineno):
                    lines[number] = ""
                sentence = " ".join(doc.partition("\n\n")[0].split()).partition(". ")[0]
                if isinstance(node, ast.FunctionDef) and len(sentence.split()) >= 5:
                    queries.append((sentence, str(folder / file.name), range(node.lineno, node.end_lineno + 1)))
        (folder / file.name).write_text("\n".join(lines))
    return random.Random(1).sample(queries, QUERIES)


def add(hub: Machine, folder: Path, project: str) -> tuple[float, dict]:
    began = time.perf_counter()
    report = hub.json("knowledge add", folder, "--project", project)
    return time.perf_counter() - began, report


def rescan(hub: Machine, folder: Path, project: str) -> None:
    (first, report), again = add(hub, folder, project), min(add(hub, folder, project)[0] for _ in range(3))
    print(f"{report['added']:,} files, {report['passages']:,} passages, {report['embedded']:,} embedded:", end=" ")
    print(f"first {first:.1f} s, unchanged {again:.2f} s ({again / first:.1%})", flush=True)


def recall(hub: Machine, queries: list[tuple[str, str, range]]) -> None:
    library = Library(Home(hub.home), hub.store)
    for name, config in (("full text", FULL_TEXT), ("hybrid", HYBRID)):
        found = 0
        for query, file, lines in queries:
            hits = library.search(config, "stdlib", "documents", query, 10).hits
            found += any(hit.source == file and hit.line < lines.stop and hit.last_line >= lines.start for hit in hits)
        print(f"recall@10, {name}: {found / len(queries):.1%} of {len(queries)}", flush=True)


def large_corpus(folder: Path) -> None:
    count = 0
    for number, file in enumerate([*sorted(INSTALLED.rglob("*.py")), *sorted(STDLIB.rglob("*.py"))]):
        if count < PASSAGES and file.stat().st_size < 1 << 20:
            (place := folder / str(number // 200) / f"{number}_{file.name}").parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, place)
            count += len(list(passages_of("", file.read_text(errors="replace").split("\n"), converted=False)))


def give_random_vectors(hub: Machine) -> None:
    with hub.store.write() as transaction:
        ids = without_vectors(transaction, knowledge_head(transaction, "default", "documents"), None)
        vectors = np.random.default_rng(1).standard_normal((len(ids), 384), np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        save_vectors(
            transaction, "default", "documents", HYBRID.model, dict(zip(ids, map(bytes, vectors), strict=True))
        )


def speed(hub: Machine, queries: list[str]) -> None:
    for name, settings in (("full text", {"embeddings": False}), ("NumPy", {"index": "numpy"}), ("Faiss", {})):
        hub.configure(knowledge=settings)
        times = []
        for query in queries:
            began = time.perf_counter()
            _, answer = hub.request("POST", "/v1/tools/knowledge_search", {"arguments": {"query": query}})
            times.append((time.perf_counter() - began) * 1e3)
            assert answer["result"]["mode"] == ("full_text" if name == "full text" else "hybrid"), answer
        median, slow = statistics.median(times[1:]), statistics.quantiles(times[1:], n=20)[-1]
        print(f"search, {name}: median {median:.1f} ms, 95th percentile {slow:.1f} ms, the first {times[0]:,.0f} ms")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        hub = Machine(root := Path(name))
        try:
            queries = without_docstrings(root / "stdlib")
            rescan(hub, root / "stdlib", "stdlib")
            recall(hub, queries)
            large_corpus(root / "large")
            hub.configure(knowledge={"embeddings": False})
            rescan(hub, root / "large", "default")
            give_random_vectors(hub)
            speed(hub.start(), [query for query, _, _ in queries[:200]])
        finally:
            hub.stop()


if __name__ == "__main__":
    main()
