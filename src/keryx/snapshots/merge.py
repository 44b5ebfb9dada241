"""Merging results that were made side by side, and checking an agent's resolution of their conflicts."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from keryx.core.errors import Unavailable
from keryx.snapshots.git import GitError, split_paths
from keryx.snapshots.records import Change, Clash, Entry, Merge, Version
from keryx.snapshots.store import BIG_FILE_BYTES, SnapshotStore

_WORD = re.compile(rb"\w+|\S")
_SEPARATOR = re.compile(rb"^={7,}\r?\n", re.MULTILINE)
_DIFF_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? ", re.MULTILINE)
_LINES_NAMED = 5


def version_of(store: SnapshotStore, tree: str, parents: Sequence[Version] = ()) -> Version:
    """Commit a tree on its parents. The same arguments give the same commit, so none needs to be stored."""
    if [parent.tree for parent in parents] == [tree]:
        return parents[0]
    after = [word for parent in parents for word in ("-p", parent.commit)]
    return Version(commit=store.git("commit-tree", "-m", "-", *after, tree).decode().strip(), tree=tree)


def merge(store: SnapshotStore, ours: Version, theirs: Version) -> tuple[Version, tuple[Clash, ...]]:
    """Merge two versions, and list their conflicts. A conflicted file holds both sides between git's markers."""
    if ours == theirs:
        return ours, ()
    command = ("-c", "merge.directoryRenames=false", "merge-tree", "--write-tree", "--no-messages", "-z")
    try:
        fields = split_paths(store.git(*command, ours.commit, theirs.commit, also_fine=1))
    except GitError as error:
        raise Unavailable(f"results cannot be merged, which needs git 2.38 or later ({error})") from None
    if not fields:
        raise GitError(f"git cannot merge {ours.commit} and {theirs.commit}")
    stages: dict[str, dict[str, Entry]] = {}
    for summary, path in (each.split("\t", 1) for each in fields[1:] if each):
        mode, oid, stage = summary.split()
        stages.setdefault(path, {})[stage] = Entry(mode, oid)
    return version_of(store, fields[0], [ours, theirs]), tuple(_clash(path, each) for path, each in stages.items())


def merge_trees(store: SnapshotStore, base: str, ours: str, theirs: str) -> Merge:
    """Merge into `ours` the change from `base` to `theirs`."""
    root = version_of(store, base)
    version, clashes = merge(store, version_of(store, ours, [root]), version_of(store, theirs, [root]))
    return Merge(version=version, clashes=clashes)


def _clash(path: str, stages: dict[str, Entry]) -> Clash:
    base, ours, theirs = (stages[stage].oid if stage in stages else None for stage in "123")
    of_modes = base is None and len({entry.mode for entry in stages.values()}) > 1
    return Clash(path=path, base=base, ours=ours, theirs=theirs, of_modes=of_modes)


@dataclass
class Resolution:
    """The paths at which a resolution falls short."""

    marked: list[str] = field(default_factory=list)
    """A conflict marker is left."""
    one_sided: list[str] = field(default_factory=list)
    """Nothing is left of one side of a conflict."""
    undecidable: list[str] = field(default_factory=list)
    """The conflict is not one of lines, so no resolution can be shown to keep both sides."""
    outside: dict[str, str] = field(default_factory=dict)
    """The changes outside any conflict, each with a description."""


class _Conflict(NamedTuple):
    ours: bytes
    theirs: bytes
    lines: range
    """The conflict's line numbers in the merged file, markers included."""


@dataclass(frozen=True)
class _MergedFile:
    base: bytes
    ours: bytes
    theirs: bytes
    clean: list[bytes]
    """The text before, between and after the conflicts."""
    conflicts: list[_Conflict]

    def picks(self) -> tuple[bytes, bytes]:
        """Return the file with every conflict decided for ours, and for theirs."""
        pairs = list(zip(self.conflicts, self.clean[1:], strict=True))
        return (
            self.clean[0] + b"".join(conflict.ours + after for conflict, after in pairs),
            self.clean[0] + b"".join(conflict.theirs + after for conflict, after in pairs),
        )


def examine_resolution(store: SnapshotStore, merged: Version, clashes: Sequence[Clash], tree: str) -> Resolution:
    """Check `tree`, an agent's resolution of the `merged` version and `clashes` that `merge` returned."""
    found, before, after = Resolution(), store.entries(merged.tree), store.entries(tree)
    paths = {clash.path for clash in clashes}
    found.outside = {each.path: _what(each) for each in store.changes(merged.tree, tree) if each.path not in paths}
    # Git labels its markers with the two commits, which tells them from lines of the file that look like markers.
    labels = b"|".join(store.git("rev-parse", f"{merged.commit}^@").split())
    marker = re.compile(rb"^(<{7,}|>{7,}) (?:%b)\b.*\n?" % labels, re.MULTILINE)
    for clash in clashes:
        path, old, new = clash.path, before.get(clash.path), after.get(clash.path)
        oids = [old and old.oid, new and new.oid, clash.base, clash.ours, clash.theirs]
        blobs = store.read_many(filter(None, oids), BIG_FILE_BYTES)
        marked, resolved, base, ours, theirs = (blobs.get(oid or "", b"") for oid in oids)
        file = _parse(marked, marker, base, ours, theirs)
        if marker.search(resolved) or _keeps_a_separator(file, resolved):
            found.marked.append(path)
        elif old is None or not file.conflicts or any(oid and oid not in blobs for oid in oids):
            found.undecidable.append(path)
        elif new is None:
            found.one_sided.append(path)
        else:
            found.one_sided += [path] * _drops_a_side(file, resolved)
            if not _keeps_the_clean_text(file, resolved):
                found.outside[path] = _lines_changed(store, file, old.oid, new.oid)
            elif new.mode != old.mode and (new.is_link or not clash.of_modes):
                found.outside[path] = _what(Change(path, old, new._replace(oid=old.oid)))
    return found


def _what(change: Change) -> str:
    if change.old and change.new and change.old.oid == change.new.oid:
        return f"mode {change.old.mode} changed to {change.new.mode}"
    return change.kind


def _parse(marked: bytes, marker: re.Pattern[bytes], base: bytes, ours: bytes, theirs: bytes) -> _MergedFile:
    clean, conflicts, position, line, depth = list[bytes](), list[_Conflict](), 0, 1, 0
    for match in marker.finditer(marked):  # two renames to one name can nest a conflict in another
        if match[1].startswith(b"<") and (depth := depth + 1) == 1:
            clean.append(marked[position : match.start()])
            line, position = line + clean[-1].count(b"\n"), match.end()
        elif match[1].startswith(b">") and (depth := depth - 1) == 0:
            body = marked[position : match.start()]
            lines = range(line, line + body.count(b"\n") + 2)
            conflicts.append(_Conflict(*_sides(body, len(match[1]), ours, theirs), lines))
            line, position = lines.stop, match.end()
    return _MergedFile(base, ours, theirs, [*clean, marked[position:]], conflicts)


def _sides(body: bytes, marker_size: int, ours: bytes, theirs: bytes) -> tuple[bytes, bytes]:
    """Split a conflict. A heading's underline looks like the separator, so each half must be in its own version."""
    separators = [each for each in _SEPARATOR.finditer(body) if len(each[0].rstrip()) == marker_size]
    splits = [(body[: each.start()], body[each.end() :]) for each in separators]
    return next((each for each in splits if each[0].rstrip() in ours and each[1].rstrip() in theirs), splits[0])


def _keeps_a_separator(file: _MergedFile, resolved: bytes) -> bool:
    """Whether git's separator is left. It has no label, so this is known only if neither side had such a line."""
    own = any(_SEPARATOR.search(text) for text in (file.ours, file.theirs))
    return bool(file.conflicts) and not own and b"=======" in _each_line(resolved)


def _keeps_the_clean_text(file: _MergedFile, resolved: bytes) -> bool:
    """Whether `resolved` is the merged file with some text in place of each conflict, and no other change."""
    first, *middle, last = file.clean
    if last and not file.ours.endswith(b"\n") and not file.theirs.endswith(b"\n"):  # many tools end the last line
        resolved = resolved.removesuffix(b"\n").removesuffix(b"\r" * (not last.endswith(b"\r")))
    if not resolved.startswith(first) or not (b"\n" + resolved[len(first) :]).endswith(b"\n" * bool(last) + last):
        return False
    rest, position = b"\n" + resolved[len(first) : len(resolved) - len(last)], 0
    for text in middle:
        if (position := rest.find(b"\n" + text, position)) < 0:
            return False
        position += len(text)
    return not _restores_deleted_lines(file, resolved)


def _restores_deleted_lines(file: _MergedFile, resolved: bytes) -> bool:
    """Whether the resolution brings back lines that one side deleted just beside a conflict."""
    ours, theirs = map(_lines, file.picks())
    deleted = (_lines(file.ours) - ours) | (_lines(file.theirs) - theirs)
    return any(re.search(rb"\w", line) for line in deleted.keys() & (_lines(resolved).keys() - {*ours, *theirs}))


def _lines_changed(store: SnapshotStore, file: _MergedFile, old: str, new: str) -> str:
    """Name the first lines of the merged file that were changed outside its conflicts."""
    inside = {line for conflict in file.conflicts for line in conflict.lines}

    def changed() -> Iterator[int]:
        for start, count in _DIFF_HUNK.findall(store.git("diff", "--text", "--unified=0", old, new)):
            lines = range(int(start), int(start) + int(count or 1))
            if lines:
                yield from [line for line in lines if line not in inside][:1]
            elif inside.isdisjoint((lines.start, lines.start + 1)):  # an insertion after that line
                yield lines.start + 1

    lines = list(changed())
    named = ", ".join(map(str, lines[:_LINES_NAMED])) + ", ..." * (len(lines) > _LINES_NAMED)
    return f"at line{'s' * (len(lines) > 1)} {named}" if lines else "beside a conflict"


def _drops_a_side(file: _MergedFile, resolved: bytes) -> bool:
    """Whether the resolution drops a side: it is one side's text without the other's change, or lacks all its words."""
    ours, theirs = file.picks()
    for kept, other, whole in ((ours, theirs, file.ours), (theirs, ours, file.theirs)):
        if resolved.split() in (kept.split(), whole.split()):
            return not includes_change(file.base, kept, other)
    left = Counter(_WORD.findall(resolved)) - Counter(_WORD.findall(b"".join(file.clean)))
    words = [(set(_WORD.findall(each.ours)), set(_WORD.findall(each.theirs))) for each in file.conflicts]
    return any(own and own.isdisjoint(left) for first, second in words for own in (first - second, second - first))


def includes_change(base: bytes, version: bytes, other: bytes) -> bool:
    """Whether `version` adds all the lines that `other` adds to the base, in order, and deletes all that it does."""
    old, new, wanted = _lines(base), _lines(version), _lines(other)
    shared = [line for line in _each_line(other) if line in new]
    return wanted - old <= new - old and old - wanted <= old - new and _in_order(shared, _each_line(version))


def _in_order(lines: Iterable[bytes], among: Iterator[bytes]) -> bool:
    return all(line in among for line in lines)


def _each_line(text: bytes) -> Iterator[bytes]:
    return (line.rstrip(b"\r\n") for line in io.BytesIO(text))


def _lines(text: bytes) -> Counter[bytes]:
    return Counter(_each_line(text))
