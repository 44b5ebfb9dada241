"""Bringing a project's documents into line with a folder: list, parse, cut, link, store, embed."""

import contextlib
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from keryx.knowledge._convert import CONVERTED, Converter
from keryx.knowledge._embedder import has_embeddings
from keryx.knowledge._files import list_files
from keryx.knowledge._library import Library
from keryx.knowledge._passages import links_of, passages_of
from keryx.model.errors import DatabaseLost, InvalidInput, Unavailable
from keryx.model.files import read_untrusted
from keryx.model.knowledge import Document, KnowledgeConfig, Note, Relation, ScanReport
from keryx.model.record import printable
from keryx.model.redaction import Redactor
from keryx.store._knowledge import list_documents, remove_document, replace_source, save_document

MAX_TEXT_BYTES, MAX_CONVERTED_BYTES = 5 << 20, 50 << 20
_MARKDOWN = (".md", ".markdown", ".mdx")
_PROSE = (*_MARKDOWN, ".txt", ".rst", ".csv")
_STORED_AT_ONCE = 300

Progress = Callable[[str, int, int], None]
"""Takes a stage, how much of it is done, and of how much."""


class _Read(NamedTuple):
    document: Document
    notes: Sequence[Note] | None = ()
    """None if its content is as it was."""
    links: Sequence[Relation] = ()


@dataclass(frozen=True)
class Scan:
    library: Library
    config: KnowledgeConfig
    project: str
    by: str
    redactor: Redactor
    is_secret: Callable[[Path], bool]

    def add(self, root: Path, progress: Progress = lambda stage, done, total: None) -> ScanReport:
        """It can be cut off at any point: the next one goes on from there."""
        listing, known = list_files(root, self.is_secret), self._known(root)
        # What could not be listed is not known to be gone.
        unlisted = tuple(f"{folder}/" for folder in listing.problems)
        gone = [path for path in known if path not in listing.stamps and not path.startswith(unlisted)]
        todo = sorted(path for path, stamp in listing.stamps.items() if path not in known or known[path].stamp != stamp)
        counts = Counter(removed=self._remove(gone), unchanged=len(listing.stamps) - len(todo))
        with contextlib.closing(Converter()) as converter:
            batch: list[_Read] = []
            for done, path in enumerate(todo, 1):
                batch.append(read := self._read(path, listing.stamps[path], known.get(path), converter))
                counts[
                    "unchanged" if read.notes is None else "updated" if path in known else "added"
                ] += not read.document.problem
                counts["passages"] += len(read.notes or ())
                known[path] = read.document
                if done == len(todo) or sum(len(each.notes or ()) + 1 for each in batch) >= _STORED_AT_ONCE:
                    self._store(batch)
                    batch = []
                progress("reading", done, len(todo))
        self._record(counts)
        problems = {path: problem for path in listing.stamps if (problem := known[path].problem)} | listing.problems
        return self._embedded(ScanReport(folder=root, secret=listing.secret, problems=problems, **counts), progress)

    def remove(self, root: Path) -> int:
        self._record(Counter(removed=(removed := self._remove(list(self._known(root))))))
        return removed

    def _known(self, root: Path) -> dict[str, Document]:
        with self.library.store.read() as reader:
            below = f"{root}/".replace("//", "/")
            return {
                each.path: each for each in list_documents(reader, self.project) if f"{each.path}/".startswith(below)
            }

    def _read(self, path: str, stamp: str, before: Document | None, converter: Converter) -> _Read:
        document, suffix = Document(path=path, stamp=stamp), Path(path).suffix.lower()
        try:
            content = _content_of(path, suffix)
            document = document.changed(sha256=hashlib.sha256(content).hexdigest())
            if before and before.sha256 == document.sha256 and not before.problem:
                return _Read(before.changed(stamp=stamp), None)
            text = converter.markdown_of(suffix, content) if suffix in CONVERTED else content.decode("utf-8-sig")
            if suffix == ".pdf" and not text.strip():
                raise InvalidInput("it has no text; scanned pages are not read")
        except UnicodeDecodeError as error:
            return _Read(document.changed(problem=f"byte {error.start} is not UTF-8; save the file as UTF-8"))
        except InvalidInput as error:
            return _Read(document.changed(problem=printable(str(error)).replace("\0", "")))
        except Unavailable as error:  # with no stamp, it is tried again next time
            return _Read(document.changed(stamp="", problem=str(error)))
        lines = self.redactor.lines(re.sub(r"\r\n?", "\n", printable(text).replace("\0", "")))
        notes = list(passages_of(path, lines, converted=suffix in CONVERTED))
        links = links_of(Path(path), "\n".join(lines)) if suffix in (*_MARKDOWN, *CONVERTED) else []
        return _Read(document.changed(passages=len(notes)), notes, links)

    def _store(self, batch: Sequence[_Read]) -> None:
        with self.library.store.write() as transaction:
            for document, notes, links in batch:
                save_document(transaction, self.project, document)
                if notes is not None:
                    replace_source(transaction, self.project, "documents", document.path, notes, links)

    def _remove(self, paths: Sequence[str]) -> int:
        for start in range(0, len(paths), 50):  # a hub's writes wait meanwhile
            with self.library.store.write() as transaction:
                for path in paths[start : start + 50]:
                    remove_document(transaction, self.project, path)
        return len(paths)

    def _record(self, counts: Counter[str]) -> None:
        if changes := {name: counts[name] for name in ("added", "updated", "removed") if counts[name]}:
            with self.library.store.write() as transaction:
                transaction.record("knowledge.scanned", self.project, self.by, dict(changes))

    def _embedded(self, report: ScanReport, progress: Progress) -> ScanReport:
        try:
            for done, total in (
                self.library.embed(self.config, self.project, "documents") if has_embeddings(self.config) else ()
            ):
                report = report.changed(embedded=done)
                progress("embedding", done, total)
        except DatabaseLost:
            raise
        except Unavailable as error:
            return report.changed(note=f"Only full text can be searched: {error}")
        return report


def _content_of(path: str, suffix: str) -> bytes:
    """Empty for a binary file of a kind that is not read, such as a picture."""
    limit = MAX_CONVERTED_BYTES if suffix in CONVERTED else MAX_TEXT_BYTES
    content = read_untrusted(Path("/"), path[1:], limit)
    if content is None and suffix in (*CONVERTED, *_PROSE):
        raise InvalidInput(f"it cannot be read, or is larger than the limit of {limit >> 20} MiB")
    if content and suffix in _PROSE and b"\0" in content:
        raise InvalidInput("it is not UTF-8 text; save the file as UTF-8")
    return b"" if content is None or (suffix not in CONVERTED and b"\0" in content) else content
