"""What the rules for hollow work look at, and what they report."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tree_sitter import Node

from keryx.snapshots.store import SnapshotStore
from keryx.verify.harness.kinds import kind_by_name
from keryx.verify.syntax.edit import ChangedFunction, SourceEdit
from keryx.verify.syntax.mentions import Mentions
from keryx.verify.syntax.nodes import text_of, walk
from keryx.verify.syntax.source import Function, language_of, parse

_DECLARED_METHODS = ("method_elem", "method_signature", "abstract_method_signature", "function_signature_item")
_STRINGS = ("string", "template_string", "interpreted_string_literal", "raw_string_literal", "string_literal")


@dataclass(frozen=True)
class Sign:
    """One sign of hollow work."""

    kind: str
    path: str
    line: int
    what: str
    leaves_goal_undone: bool
    is_damage: bool = False
    """It takes away something that worked, so it counts even where nothing had to be shown."""

    @classmethod
    def at(cls, kind: str, function: ChangedFunction, node: Node, what: str, *, doubt: bool) -> "Sign":
        return cls(kind, function.path, node.start_point.row + 1, f"{function.now.name} {what}", doubt)


@dataclass
class ChangedSource:
    store: SnapshotStore
    result: str
    edits: Sequence[SourceEdit]
    tests: Mapping[str, tuple[bytes, bytes]]
    """The changed test files."""
    goal: str
    is_proved: bool
    """The asker's own check failed before, and passes now."""

    @cached_property
    def functions(self) -> list[ChangedFunction]:
        return [each for edit in self.edits for each in edit.changed]

    @cached_property
    def mentions(self) -> Mentions:
        """Where the result mentions the names of the changed functions."""
        names = {each.now.short_name for each in self.functions if not each.now.is_callback}
        return Mentions(self.store, self.result, names)

    def is_test(self, path: str) -> bool:
        return path in self.tests or kind_by_name(path) is not None

    def goal_names(self, word: str) -> bool:
        """Whether the goal has this word, in any case, and with spaces, hyphens or nothing between its parts."""
        pieces = re.findall(r"[A-Z]?[a-z\d]+|[A-Z]+", word)
        pattern = r"[\s_-]?".join(pieces)
        return len(word) > 2 and bool(pieces) and re.search(rf"(?i)(?<![a-z]){pattern}(?![a-z])", self.goal) is not None

    def tests_naming(self, function: Function) -> bool:
        name = function.short_name
        return any(
            self.is_test(path)
            or len(re.findall(rb"\b%b\b" % re.escape(name.encode()), self.mentions.contents[path])) > 1
            for path in self.mentions.of(name)
            if self.is_test(path) or path.endswith(".rs")
        )

    def namesakes(self, function: Function) -> int:
        """Count the other functions outside the tests that have its name, as an override or an interface has."""
        return max(0, self._definitions[function.short_name] - 1)

    @cached_property
    def _definitions(self) -> Counter[str]:
        found = Counter[str]()
        for path, content in self.mentions.contents.items():
            if language_of(path) and not self.is_test(path):
                source = parse(path, content)
                declared = (node for node in walk(source.root, source.is_function) if node.type in _DECLARED_METHODS)
                found.update(each.short_name for each in source.functions)
                found.update(text_of(node.child_by_field_name("name")) for node in declared)
        return found

    def values_in_tests(self, function: Function) -> list[set[str]]:
        """Return the constants of each test that is changed or could call the function."""
        texts = {path: after for path, (_, after) in self.tests.items()}
        texts |= {path: self.mentions.contents[path] for path in self.mentions.of(function.short_name)}
        found = []
        for source in (parse(path, text) for path, text in texts.items() if language_of(path)):
            is_test = self.is_test(source.path)
            found += [values_of(each.statement) for each in source.functions if is_test or each.is_inline_test]
            found += [values_of(each.node) for each in source.declarations if is_test]
        return found


def values_of(root: Node) -> set[str]:
    """Return the numbers, and the contents of the strings, below a node."""
    found = set()
    for node in walk(root, lambda each: each.parent is not None and each.parent.type in _STRINGS):
        if node.type in _STRINGS:
            found.add(re.sub(r"""^\w*#*(['"`])\1*|(['"`])\2*#*$""", "", text_of(node)))
        elif re.fullmatch(r"integer|float|number|(int|float|integer)_literal", node.type) and node.is_named:
            found.add(text_of(node))
    return found


def is_trivial(value: str) -> bool:
    """Whether a constant is as common as 0, 1 or an empty string, and so says nothing about a test."""
    return (len(value) < 2 and not re.fullmatch(r"[2-9]", value)) or value in ("0.0", "1.0")


def holds(test: set[str], values: set[str]) -> bool:
    """Whether a test has each of these constants, perhaps in another case or as part of a longer text."""
    texts = [each.lower() for each in test]
    return all(value in test or (len(value) > 3 and any(value.lower() in each for each in texts)) for value in values)


def ancestors(node: Node) -> Iterator[Node]:
    """Yield a node's ancestors, nearest first."""
    while node.parent:
        yield (node := node.parent)
