"""Syncing a project's documents with a folder: list, parse, split, link, store, embed."""

import contextlib
import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from pathspec import GitIgnoreSpec

from keryx.core.errors import DatabaseLost, InvalidInput, TooLarge, Unavailable
from keryx.core.files import read_untrusted
from keryx.core.records import printable
from keryx.core.redaction import Redactor
from keryx.extras.knowledge.convert import CONVERTED, Converter
from keryx.extras.knowledge.library import Library, has_embeddings
from keryx.extras.knowledge.queries import list_documents, remove_document, replace_source, save_document
from keryx.extras.knowledge.records import Document, Note, Relation, ScanReport
from keryx.extras.settings import KnowledgeConfig
from keryx.snapshots.ignore_rules import outer_rules

MAX_TEXT_BYTES, MAX_CONVERTED_BYTES = 5 << 20, 50 << 20
_MARKDOWN = (".md", ".markdown", ".mdx")
_PROSE = (*_MARKDOWN, ".txt", ".rst", ".csv")
_STORED_AT_ONCE = 300
Progress = Callable[[str, int, int], None]
"""Takes a stage, how much of it is done, and of how much."""
MAX_FILES = 200_000
_MAX_IGNORE_BYTES = 1 << 20
_MADE_BY_PROGRAMS = re.compile(
    r"\.(git|hg|svn|venv|tox|\w+_cache)|venv|node_modules|__pycache__|.*\.(lock|map|svg|pyc|min\.js|min\.css)"
    r"|package-lock\.json|pnpm-lock\.yaml|go\.sum|~\$.*"
)
_Rules = tuple[tuple[int, GitIgnoreSpec], ...]
MAX_CHARACTERS = 1_000
_SHORTEST = 200
_OPENING = re.compile(r"#{1,6} |\s{0,4}(@|(export |pub |async )*(def|class|function|func|fn|impl|interface) )")
_MAX_LINKS = 500


class _Read(NamedTuple):
    document: Document
    notes: Sequence[Note] | None = ()
    """None if the content is unchanged."""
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
        """Index the folder's new and changed files, and drop those that are gone. An interrupted scan resumes."""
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
    """Read a file to index. A binary file of an unsupported kind, such as a picture, reads as empty."""
    limit = MAX_CONVERTED_BYTES if suffix in CONVERTED else MAX_TEXT_BYTES
    content = read_untrusted(Path("/"), path[1:], limit)
    if content is None and suffix in (*CONVERTED, *_PROSE):
        raise InvalidInput(f"it cannot be read, or is larger than the limit of {limit >> 20} MiB")
    if content and suffix in _PROSE and b"\0" in content:
        raise InvalidInput("it is not UTF-8 text; save the file as UTF-8")
    return b"" if content is None or (suffix not in CONVERTED and b"\0" in content) else content


@dataclass
class Listing:
    stamps: dict[str, str] = field(default_factory=dict)
    """By path. A stamp changes whenever its file does."""
    problems: dict[str, str] = field(default_factory=dict)
    secret: int = 0


def list_files(root: Path, is_secret: Callable[[Path], bool]) -> Listing:
    """List the files that git would not ignore. No link is followed."""
    # A repository of dotfiles in the home ignores everything, and says nothing about this folder.
    outer = _parsed(
        [rule for rule in outer_rules(root, with_private_excludes=True) if rule not in ("*", "/*", "**", "/**")]
    )
    listing, pending = Listing(), list[tuple[str, _Rules]]([(str(root), ((len(str(root).rstrip("/")) + 1, outer),))])
    while pending:
        folder, rules = pending.pop()
        try:
            with os.scandir(folder) as found:
                entries = [
                    each for each in found if not _MADE_BY_PROGRAMS.fullmatch(each.name) and not each.is_symlink()
                ]
            if any(each.name == ".gitignore" for each in entries):
                rules = (*rules, (len(folder.rstrip("/")) + 1, _ignore_rules(Path(folder))))
            for entry in (each for each in entries if not _is_ignored(each, rules)):
                if is_secret(Path(entry.path)):
                    listing.secret += 1
                elif entry.path != printable(entry.path):
                    listing.problems[printable(entry.path)] = "its name is not UTF-8"
                elif entry.is_dir():
                    pending.append((entry.path, rules))
                elif entry.is_file() and entry.name != ".gitignore":
                    listing.stamps[entry.path] = (
                        f"{(status := entry.stat()).st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
                    )
        except (OSError, InvalidInput) as error:
            listing.problems[folder] = getattr(error, "strerror", None) or str(error)
        if len(listing.stamps) > MAX_FILES:
            raise TooLarge(f"{root} has more than the limit of {MAX_FILES:,} files")
    return listing


def _ignore_rules(folder: Path) -> GitIgnoreSpec:
    content = read_untrusted(folder, ".gitignore", _MAX_IGNORE_BYTES) or b""
    return _parsed(content.decode("utf-8-sig", errors="replace").splitlines())


def _parsed(rules: list[str]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(rules)
    except ValueError as error:
        raise InvalidInput(f"its ignore rules cannot be used: {error}") from None


def _is_ignored(entry: os.DirEntry[str], rules: _Rules) -> bool:
    for start, spec in reversed(rules):
        if (verdict := spec.check_file(entry.path[start:] + "/" * entry.is_dir()).include) is not None:
            return verdict
    return False


def passages_of(source: str, lines: Sequence[str], *, converted: bool) -> Iterator[Note]:
    """Split lines into passages, before a heading or a definition if possible, else at a blank line.

    A form feed begins a page.
    """
    paged = converted and any("\f" in line for line in lines)
    held: list[tuple[int, str]] = []
    size = paragraph = 0
    page = 1

    def note(part: list[tuple[int, str]]) -> Iterator[Note]:
        if filled := [number for number, text in part if text.strip()]:
            text = "\n".join(text for _, text in part).strip("\n").rstrip()
            place = {"line": filled[0], "last_line": filled[-1], "page": page if paged else None}
            yield Note(kind="passage", source=source, text=text, converted=converted, **place)

    for number, line in _pieces(lines):
        follows_a_gap = bool(held) and not held[-1][1].strip()
        paragraph = len(held) if follows_a_gap and size >= _SHORTEST else paragraph
        if (paged and "\f" in line) or (follows_a_gap and size >= _SHORTEST and _OPENING.match(line)):
            yield from note(held)
            held, size, paragraph, page = [], 0, 0, page + line.count("\f")
        while held and size + len(line) > MAX_CHARACTERS:
            yield from note(held[: paragraph or None])
            held, paragraph = held[paragraph:] if paragraph else [], 0
            size = sum(len(text) + 1 for _, text in held)
        held.append((number, line.replace("\f", "")))
        size += len(line) + 1
    yield from note(held)


def _pieces(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, splitting long lines between words."""
    for number, line in enumerate(lines, 1):
        if len(line) <= MAX_CHARACTERS:
            yield number, line
        else:
            pieces = re.findall(rf".{{1,{MAX_CHARACTERS - 1}}}(?:\s|$)|.{{{MAX_CHARACTERS}}}", line)
            yield from ((number, piece) for piece in pieces)


def links_of(file: Path, text: str) -> list[Relation]:
    """Extract Markdown's links to other files, and its `[[wiki links]]` to entities."""
    from markdown_it import MarkdownIt

    found: dict[tuple[str, str], None] = {}
    for token in (each for block in MarkdownIt().parse(text) for each in block.children or ()):
        target = unquote(re.split("[#?]", str(token.attrs.get("href", "")))[0])
        if target and not re.match(r"[a-zA-Z][\w+.-]*:|/", target):
            found["links_to", os.path.normpath(file.parent / target)] = None
        for name in re.findall(r"\[\[([^][|#]{1,200})[^][]{0,200}\]\]", token.content) if token.type == "text" else ():
            found["mentions", name.strip()] = None
    named = [(relation, name) for relation, name in found if name and name.isprintable() and name != str(file)]
    return [
        Relation(subject=str(file), relation=relation, object=name, source=str(file))
        for relation, name in named[:_MAX_LINKS]
    ]
