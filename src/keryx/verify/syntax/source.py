"""One source file: its functions, and the declarations outside them."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib import import_module
from typing import Literal

import tree_sitter
from tree_sitter import Node

from keryx.verify.syntax.nodes import Code, code_of, parts, text_of, walk

Language = Literal["python", "javascript", "go", "rust"]
"""TypeScript counts as JavaScript."""

_GRAMMARS: dict[str, tuple[Language, str, str]] = {
    ".py": ("python", "tree_sitter_python", "language"),
    **dict.fromkeys((".js", ".cjs", ".mjs", ".jsx"), ("javascript", "tree_sitter_javascript", "language")),
    **dict.fromkeys((".ts", ".cts", ".mts"), ("javascript", "tree_sitter_typescript", "language_typescript")),
    ".tsx": ("javascript", "tree_sitter_typescript", "language_tsx"),
    ".go": ("go", "tree_sitter_go", "language"),
    ".rs": ("rust", "tree_sitter_rust", "language"),
}
_FUNCTIONS = {
    "function_definition", "function_declaration", "generator_function_declaration", "function_expression",
    "generator_function", "arrow_function", "method_definition", "method_declaration", "func_literal", "function_item",
}  # fmt: skip
_CLASSES = {
    "class_definition", "class_declaration", "abstract_class_declaration", "class", "impl_item", "trait_item",
    "mod_item", "struct_item", "type_spec",
}  # fmt: skip
_NAME_FIELDS = {
    "variable_declarator": "name", "assignment_expression": "left", "assignment": "left", "pair": "key",
    "field_definition": "property", "public_field_definition": "name", "var_spec": "name", "const_spec": "name",
}  # fmt: skip
_WRAPPERS = {
    "decorated_definition", "export_statement", "lexical_declaration", "variable_declaration", "expression_statement",
    "type_declaration", "var_declaration", "const_declaration",
}  # fmt: skip
_PASSES_ON = re.compile(
    r"(?:import|from|package|(?:pub )?(?:use|mod(?= \w+;))|__all__)\W|export (?:type )?[{*]|export default \w+;?$"
    r"|(?:module\.)?exports(?:\.\w+)? = (?:\w+|\{[\w\s,:]*\});?$|(?:const|let|var) [\w\s{},:]+= require\("
)
_RUST_TEST = re.compile(r"#\[(cfg\((all\()?test\b|(\w+::)?(test|rstest|bench)\b)")


@dataclass(frozen=True, eq=False)
class Function:
    """A named function, or a callback outside any named function. Other callbacks count as part of their holder."""

    source: "SourceFile"
    node: Node
    body: Node
    short_name: str
    """For a callback, the string that is passed beside it, such as a test's title or a route."""
    owner: Node | None
    """The class, `impl` or function around it."""
    name: str
    """Its name, qualified by those of its owners."""
    is_callback: bool

    @property
    def line(self) -> int:
        return self.node.start_point.row + 1

    @property
    def statement(self) -> Node:
        """The function with its decorators, or the declaration that gives it its name."""
        node = self.node
        while node.parent and (node.parent.type in _WRAPPERS or node.parent.type in _NAME_FIELDS):
            node = node.parent
        return node

    @cached_property
    def code(self) -> Code:
        """Its body, without the functions inside it."""
        return code_of(self.body, self.source.is_function)

    @cached_property
    def signature(self) -> Code:
        return code_of(self.statement, lambda node: node == self.body)

    @property
    def header(self) -> str:
        """The text before its body, with decorators and attributes."""
        before = self.source.content[self.statement.start_byte : self.body.start_byte].decode(errors="replace")
        return attributes_of(self.node) + before

    @property
    def parameters(self) -> list[str]:
        """The names of its plain parameters, without the receiver."""
        single, listed = self.node.child_by_field_name("parameter"), self.node.child_by_field_name("parameters")
        names = [text_of(single)] if single else []
        for each in parts(listed):
            named = each.children_by_field_name("name") or each.children_by_field_name("pattern")
            if not named and each.type != "parameter_declaration":  # Go's may be a bare type
                named = parts(each)[:1] or [each]
            named = [
                parts(node)[0] if node.type.endswith(("splat_pattern", "rest_pattern")) else node for node in named
            ]
            names += (text_of(node) for node in named if node.type == "identifier")
        return [name for name in names if name not in ("self", "cls")]

    def own_nodes(self) -> Iterator[Node]:
        return walk(self.body, self.source.is_function)

    @property
    def is_inline_test(self) -> bool:
        return self.source.language == "rust" and is_in_rust_test(self.node)


@dataclass(frozen=True, eq=False)
class SourceDeclaration:
    """A statement outside every function. A class's members are declarations of their own."""

    node: Node
    scope: str
    name: str
    """Empty if it declares nothing."""
    code: Code

    @property
    def passes_on(self) -> bool:
        """Whether it only imports or exports names."""
        return _PASSES_ON.match(text_of(self.node)) is not None


class SourceFile:
    def __init__(self, path: str, content: bytes) -> None:
        self.path, self.content = path, content
        self.language, *grammar = _GRAMMARS[posixpath.splitext(path)[1]]
        self.root = tree_sitter.Parser(_grammar(*grammar)).parse(content).root_node
        self.functions = list(self._find_functions())
        self._function_nodes = {function.node.id for function in self.functions}

    def is_function(self, node: Node) -> bool:
        return node.id in self._function_nodes

    def _find_functions(self) -> Iterator[Function]:
        pending: list[tuple[Node, Node | None, str, bool]] = [(self.root, None, "", False)]
        while pending:
            node, owner, scope, in_named = pending.pop()
            is_lambda = node.type == "lambda" and not in_named and getattr(node.parent, "type", "") == "assignment"
            body = node.child_by_field_name("body") if node.type in _FUNCTIONS or is_lambda else None
            if body and ((name := _own_name(node)) or not in_named):
                short = name or _title(node)
                receiver = parts(node.child_by_field_name("receiver"))
                types = [each for part in receiver for each in walk(part) if each.type == "type_identifier"]
                full = ".".join(filter(None, [scope, *map(text_of, types[:1]), short]))
                yield Function(self, node, body, short.rpartition(".")[2] if name else short, owner, full, not name)
                owner, scope, in_named = node, full if name else scope, bool(name)
            elif node.type in _CLASSES:
                owner, scope = node, ".".join(filter(None, [scope, _class_name(node)]))
            pending += ((child, owner, scope, in_named) for child in reversed(node.named_children))

    @cached_property
    def declarations(self) -> list[SourceDeclaration]:
        found, pending = [], [(each, "") for each in parts(self.root)]
        defining = {function.statement.id for function in self.functions}
        for node, scope in pending:  # grows
            if node.id in defining or (self.language == "rust" and is_in_rust_test(node)):
                continue
            inner = unwrapped(node)
            members = _members(inner)
            name = _class_name(inner) if members else declared_name(inner)
            code = code_of(node, lambda each: self.is_function(each) or each == members)  # noqa: B023
            found.append(SourceDeclaration(node, scope, name, code))
            pending += ((each, f"{scope}.{name}") for each in parts(members))
        return found

    def uses_of(self, name: str) -> Iterator[Node]:
        """Yield each use of a name. A definition, an import, an export or a mention in a test is no use."""
        bodies = [each.own_nodes() for each in self.functions if not each.is_inline_test and each.short_name != name]
        outside = (each for each in self.declarations if name in each.code and each.name != name and not each.passes_on)
        bodies += (walk(each.node, self.is_function) for each in outside)
        return (node for body in bodies for node in body if not node.child_count and text_of(node) == name)

    def is_test_item(self, node: Node) -> bool:
        """Whether it is one of Rust's inline tests, or a module of them."""
        return self.language == "rust" and node.type.endswith("_item") and _is_rust_test(node)


def language_of(path: str) -> Language | None:
    grammar = _GRAMMARS.get(posixpath.splitext(path)[1])
    return grammar[0] if grammar else None


@lru_cache(maxsize=64)
def parse(path: str, content: bytes) -> SourceFile:
    """Parse a file, for which `language_of` must give a language."""
    return SourceFile(path, content)


@cache
def _grammar(module: str, function: str) -> tree_sitter.Language:
    return tree_sitter.Language(getattr(import_module(module), function)())


def unwrapped(node: Node) -> Node:
    """Return the definition inside `export`, `const` or decorators."""
    while node.type in _WRAPPERS and (inner := [each for each in parts(node) if each.type != "decorator"]):
        if len(inner) > 1:
            break
        node = inner[0]
    return node


def declared_name(node: Node) -> str:
    return text_of(node.child_by_field_name(_NAME_FIELDS.get(node.type, "name")))


def attributes_of(node: Node) -> str:
    """Return the text of the Rust attributes that stand before an item, as its siblings."""
    found, before = "", node.prev_named_sibling
    while before and (before.type == "attribute_item" or before.type.endswith("_comment")):
        found, before = text_of(before) * (before.type == "attribute_item") + found, before.prev_named_sibling
    return found


def is_in_rust_test(node: Node | None) -> bool:
    while node and not _is_rust_test(node):
        node = node.parent
    return node is not None


def _is_rust_test(node: Node) -> bool:
    return _RUST_TEST.search(text_of(node) if node.type == "attribute_item" else attributes_of(node)) is not None


def _members(node: Node) -> Node | None:
    """Return the node that holds a class's members."""
    if node.type == "type_spec":
        kind = node.child_by_field_name("type")
        return parts(kind)[0] if kind and kind.type == "struct_type" else None
    return node.child_by_field_name("body") if node.type in _CLASSES else None


def _class_name(node: Node) -> str:
    return text_of(node.child_by_field_name("name") or node.child_by_field_name("type")).partition("<")[0]


def _own_name(function: Node) -> str:
    parent = function.parent
    if parent and parent.type == "expression_list":
        parent = parent.parent
    if parent and parent.type in _NAME_FIELDS:
        return declared_name(parent).strip("'\"")
    is_default = parent is not None and parent.type == "export_statement"
    return text_of(function.child_by_field_name("name")) or "default" * is_default


def _title(callback: Node) -> str:
    strings = [each for each in parts(callback.parent) if each.type in ("string", "template_string")]
    return text_of(strings[0])[1:-1] if strings else "(anonymous)"


def is_test_named(name: str, function: Function) -> bool:
    """Whether a test's id, as its runner reports it, could be that of this function."""
    file = re.match(r"\S+?\.(py|[cm]?[jt]sx?)(?=::| > )", name)
    if file and not function.source.path.endswith(file[0]):
        return False
    if function.is_callback:  # a `describe` is no test
        holds_tests = any(each.owner == function.node for each in function.source.functions if each.is_callback)
        return not holds_tests and function.short_name in name
    own = re.escape(function.name.replace(".", "::") if file else function.short_name)
    return re.search(rf"(^|::|\.){own}($|[\[/ ])", name) is not None
