"""Finding the code of a tree that mentions a name."""

import re
from collections import defaultdict
from collections.abc import Collection

from keryx.snapshots.store import SnapshotStore
from keryx.verify.syntax.source import language_of, parse

_CODE = re.compile(
    r"\.(pyi?|pyx|pxd|[cm]?[jt]sx?|vue|svelte|go|rs|rb|java|kts?|scala|groovy|c|cc|cpp|cxx|h|hh|hpp|m|mm|cs|fs|php"
    r"|(ba|z)?sh|bats|pl|pm|swift|lua|[rR]|jl|exs?|erl|hs|mli?|clj|dart|zig|nim|f90|cu|[sS]|asm|ps1|tcl|awk|el|vim)$"
)
_PROSE = re.compile(r"\.(md|mdx|rst|adoc)$|(^|/)(README|CHANGE|NEWS|HISTORY|TODO|NOTES)\w*(\.txt)?$|^docs?/")
_MAX_WORDS_FOR_GREP = 50


def is_code(path: str, content: bytes = b"") -> bool:
    return _CODE.search(path) is not None or content.startswith(b"#!")


def is_vendored(path: str) -> bool:
    return re.search(r"(^|/)(vendor|third_party)/", path) is not None


def is_prose(path: str) -> bool:
    return _PROSE.search(path) is not None


class Mentions:
    """The code files of one tree that hold any of `words`, read once however many words there are."""

    def __init__(self, store: SnapshotStore, tree: str, words: Collection[str]) -> None:
        files = store.entries(tree) if words else {}
        # git searches for each word in turn, so for many it is quicker to read all the code.
        paths = store.grep(tree, words) if 0 < len(words) <= _MAX_WORDS_FOR_GREP else list(files)
        paths = [path for path in paths if is_code(path) or files[path].mode == "100755"]
        blobs = store.read_many(files[path].oid for path in paths)
        self.contents = {path: each for path in paths if is_code(path, each := blobs.get(files[path].oid, b""))}
        self._by_token: defaultdict[str, set[str]] = defaultdict(set)
        for path, content in self.contents.items():
            for token in tokens_of(content.decode(errors="replace")).intersection(words):
                self._by_token[token].add(path)

    def of(self, *words: str) -> set[str]:
        """Return the files in which one of these words stands as a whole name."""
        return {path for word in words for path in self._by_token.get(word, ())}

    def is_used_in(self, path: str, name: str) -> bool:
        """Whether that file's code uses the name, and does not merely define it or pass it on."""
        return not language_of(path) or any(parse(path, self.contents[path]).uses_of(name))

    def importers_of(self, module: str) -> set[str]:
        line = re.compile(rb"\b(?:import|from|require|source|use|include)\b.*\b%b\b" % re.escape(module.encode()))
        return {path for path in self.of(module) if line.search(self.contents[path])}


def tokens_of(text: str) -> set[str]:
    """Return a text's words, its file names, and its folder names, each of those with a slash after it."""
    folders = re.findall(r"""(?<=["'`/])[\w.-]+(?=["'`/])|[\w.-]+(?=/)|(?<=go:embed )[\w.-]+""", text)
    return {*re.findall(r"\w+", text), *re.findall(r"[\w.-]*\w", text), *(f"{name}/" for name in folders)}
