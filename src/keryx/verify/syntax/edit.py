"""Two versions of a source file: what changed, and the new version with parts of the change taken back."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from tree_sitter import Node

from keryx.verify.syntax.nodes import Splice, code_of, identifiers, is_literal, parts, spliced, statements
from keryx.verify.syntax.source import Function, SourceDeclaration, SourceFile, language_of, parse, unwrapped

_SHORTEST_MOVED_BODY = 8


@dataclass(eq=False)
class ChangedFunction:
    now: Function
    before: Function | None
    was_elsewhere: bool = False
    """A function of this name was removed from another place."""

    @property
    def path(self) -> str:
        return self.now.source.path

    @property
    def place(self) -> str:
        return f"{self.now.name} ({self.path}:{self.now.line})"

    def added(self, wanted: Callable[[Node], bool]) -> Iterator[Node]:
        """Yield the wanted nodes of its body that the old body lacks."""
        old = Counter(code_of(node) for node in (self.before.own_nodes() if self.before else ()) if wanted(node))
        for node in filter(wanted, self.now.own_nodes()):
            old[code := code_of(node)] -= 1
            if old[code] < 0:
                yield node


@dataclass(eq=False)
class SourceEdit:
    before: SourceFile
    now: SourceFile
    changed: list[ChangedFunction] = field(default_factory=list)
    """The new and changed functions, except Rust's inline tests and those that only moved."""
    removed: list[Function] = field(default_factory=list)
    changed_tests: list[Function] = field(default_factory=list)
    """Rust's new and changed inline tests."""

    @classmethod
    def of(cls, path: str, before: bytes, after: bytes) -> "SourceEdit":
        edit = cls(parse(path, before), parse(path, after))
        old: defaultdict[str, list[Function]] = defaultdict(list)
        for function in edit.before.functions:
            old[function.name].append(function)
        differing = []
        for function in edit.now.functions:  # overloads, getters and setters share a name
            same = [each for each in old[function.name] if _is_same(each, function)]
            old[function.name].remove(same[0]) if same else differing.append(function)
        for function in reversed(differing):
            earlier = old[function.name].pop() if old[function.name] else None
            if function.is_inline_test:
                edit.changed_tests.append(function)
            else:
                edit.changed.insert(0, ChangedFunction(function, earlier))
        edit.removed = [each for functions in old.values() for each in functions if not each.is_inline_test]
        return edit

    @property
    def path(self) -> str:
        return self.now.path

    def changed_declarations(self) -> list[tuple[SourceDeclaration | None, SourceDeclaration | None]]:
        """Return each changed declaration as it was and as it is, with None where it was added or removed."""
        old, new = _not_in(self.before, self.now), _not_in(self.now, self.before)
        named = {(each.scope, each.name): each for each in old if each.name}
        pairs = [(named.pop((each.scope, each.name), None), each) for each in new]
        kept = {id(earlier) for earlier, _ in pairs}
        return [*pairs, *((each, None) for each in old if id(each) not in kept)]

    def with_old_functions(self) -> bytes:
        """Return the new file with the old behaviour of each existing function. New names and parameters stay."""
        olds = [(each.before, each.now) for each in self.changed if each.before]
        content = spliced(self.now.content, filter(None, (_old_behaviour(*each) for each in olds)))
        # What the old bodies need and the change removed comes back too, or they would fail for that alone.
        needed = {name for old, _ in olds for name in identifiers(old.body)}
        lacking = needed - set(identifiers(self.now.root))
        imported = needed if self.now.language == "python" else lacking  # only there may a name be bound twice
        at_the_top = [old for old, _ in self.changed_declarations() if old and not old.scope]
        gone = [old.node for old in at_the_top if (imported & {*old.code} if old.passes_on else old.name in lacking)]
        gone += [each.statement for each in self.removed if each.owner is None and each.name in lacking]
        is_late_bound = self.now.language in ("python", "javascript")
        return b"\n".join([content, *(each.text or b"" for each in gone)]) if gone and is_late_bound else content

    def with_old_declarations(self, is_used: Callable[[str], bool], *, adds_names: bool) -> bytes:
        """Return the new file with its changes outside functions reverted, and its new names kept.

        `adds_names` is set if the change defines anything new, which its imports and exports then merely pass on.
        """
        pairs = [(old, new) for old, new in self.changed_declarations() if old or not _is_idle(new, is_used)]
        pairs = [
            (old, new) for old, new in pairs if not (adds_names and any(each and each.passes_on for each in (old, new)))
        ]
        if not self.changed and not adds_names:
            return self.before.content if pairs or self.removed else self.now.content
        is_whole = self.before.content and not self.changed and all(old for old, _ in pairs) and (pairs or self.removed)
        splices = (_reverted(old, new, self.now.language) for old, new in pairs if new and not new.passes_on)
        return self.before.content if is_whole and not self._added_names else spliced(self.now.content, splices)

    @property
    def adds_names(self) -> bool:
        is_new_module = not self.before.content and bool(self.now.content) and not self.now.functions
        return is_new_module or self._added_names or any(each.before is None for each in self.changed)

    @property
    def _added_names(self) -> bool:
        return any(new and new.name and not old and not new.passes_on for old, new in self.changed_declarations())


def edits_of(files: Mapping[str, tuple[bytes, bytes]]) -> list[SourceEdit]:
    """Return the edits of those files, given before and after, that have a grammar."""
    edits = [SourceEdit.of(path, *versions) for path, versions in files.items() if language_of(path)]
    removed = [function for edit in edits for function in edit.removed]
    bodies = {function.code for function in removed if len(function.code) >= _SHORTEST_MOVED_BODY}
    names = {function.short_name for function in removed}
    for edit in edits:
        edit.changed = [each for each in edit.changed if each.before or each.now.code not in bodies]
        for each in edit.changed:
            each.was_elsewhere = each.before is None and each.now.short_name in names
    return edits


def _is_same(old: Function, new: Function) -> bool:
    return old.statement.text == new.statement.text or (old.code, old.signature) == (new.code, new.signature)


def _not_in(source: SourceFile, other: SourceFile) -> list[SourceDeclaration]:
    others, found = Counter((each.scope, each.code) for each in other.declarations), []
    for each in source.declarations:
        others[each.scope, each.code] -= 1
        found += [each] * (others[each.scope, each.code] < 0)
    return found


def _old_behaviour(old: Function, new: Function) -> Splice | None:
    if old.signature != new.signature and old.parameters == new.parameters:  # a default, a type or a decorator
        return Splice(new.statement.start_byte, new.statement.end_byte, old.statement.text or b"")
    if new.source.language != "python":
        return Splice(new.body.start_byte, new.body.end_byte, old.body.text or b"")
    # The new docstring stays, since its examples may be the tests.
    was, now = statements(old.body), statements(new.body)
    if not (was and now):
        return None
    code = old.source.content[was[0].start_byte : old.body.end_byte]
    old_indent, new_indent = (b"\n" + b" " * each[0].start_point.column for each in (was, now))
    return Splice(now[0].start_byte, new.body.end_byte, code.replace(old_indent, new_indent))


def _reverted(old: SourceDeclaration | None, new: SourceDeclaration, language: str) -> Splice:
    """Return the splice that reverts a declaration. A new one gets an empty value, or is removed."""
    inner = unwrapped(new.node)
    value = inner.child_by_field_name("right") or inner.child_by_field_name("value")
    if old is None and value and language in ("python", "javascript"):
        return Splice(value.start_byte, value.end_byte, b"{}")
    if old is None and inner.child_by_field_name("body") and new.name and language in ("python", "javascript"):
        return Splice(new.node.start_byte, new.node.start_byte, b"")  # a class stays, and its members go
    blank = b"pass" if language == "python" else b""
    return Splice(new.node.start_byte, new.node.end_byte, (old.node.text or b"") if old else blank)


def _is_idle(added: SourceDeclaration | None, is_used: Callable[[str], bool]) -> bool:
    """Whether it only brings a name into being: a constant, a bare field or an empty class that nothing uses."""
    assert added is not None
    node = unwrapped(added.node)
    value = node.child_by_field_name("right") or node.child_by_field_name("value")
    if node.type == "pass_statement" or (node.type == "attribute_item" and b"derive" not in (node.text or b"")):
        return True
    is_constant = value is not None and is_literal(value) and not added.scope
    is_field = node.type == "field_declaration" and node.child_by_field_name("tag") is None
    body = node.child_by_field_name("body")
    is_empty = body is not None and all(each.type == "pass_statement" for each in parts(body))
    name = added.name.rpartition(".")[2]
    return (is_constant or is_field or is_empty) and name.isidentifier() and not is_used(name)
