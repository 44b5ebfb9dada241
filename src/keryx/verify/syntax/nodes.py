"""Operations on tree-sitter nodes that are the same in every grammar."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tree_sitter import Node

Code = tuple[str, ...]
"""A piece of source without its comments, docstrings and layout."""

_LAYOUT = {
    ",", ";", "(", ")", "{", "}", '"', "'", "string_start", "string_end", "empty_statement", "hash_bang_line",
    "line_continuation",
}  # fmt: skip
_TRANSPARENT = {"parenthesized_expression", "expression_statement", "statement_list"}
_SCALARS = {
    "integer", "float", "number", "true", "false", "none", "null", "undefined", "nil", "int_literal", "float_literal",
    "rune_literal", "integer_literal", "boolean_literal", "char_literal", "string_literal", "raw_string_literal",
    "interpreted_string_literal", "unit_expression",
}  # fmt: skip
_GROUPS = {
    "list", "tuple", "set", "dictionary", "pair", "array", "object", "expression_list", "literal_value",
    "literal_element", "keyed_element", "array_expression", "tuple_expression", "parenthesized_expression",
    "unary_operator", "unary_expression", "reference_expression", "concatenated_string", "token_tree", "arguments",
    "match_pattern", "negative_literal",
}  # fmt: skip
_RUST_WRAPPERS = {"Ok", "Some", "String::from", "String::new", "Vec::new", "Default::default"}
_RUST_CONVERSIONS = {"to_string", "to_owned", "into", "to_vec"}


class Splice(NamedTuple):
    """Text to put in place of a range of bytes."""

    start: int
    end: int
    text: bytes


def spliced(content: bytes, splices: Iterable[Splice]) -> bytes:
    """Apply the splices. One that lies inside an earlier one is dropped."""
    pieces, position = [], 0
    for start, end, text in sorted(splices, key=lambda each: each.start):
        if start >= position:
            pieces += [content[position:start], text]
            position = end
    return b"".join([*pieces, content[position:]])


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def walk(root: Node, prune: Callable[[Node], bool] = lambda node: False) -> Iterator[Node]:
    """Yield `root` and the nodes below it, in the order of the text, without the subtrees that `prune` picks."""
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += (child for child in reversed(node.children) if not prune(child))


def is_comment(node: Node) -> bool:
    """Whether it is a comment or a lone string, which is a docstring or a directive such as "use strict"."""
    is_bare = node.type == "expression_statement" and node.named_child_count == 1
    return node.type.endswith("comment") or (is_bare and node.named_children[0].type == "string")


def parts(node: Node | None) -> list[Node]:
    """Return the named children that are code."""
    return [each for each in node.named_children if not (is_comment(each) or each.type in _LAYOUT)] if node else []


def statements(block: Node | None) -> list[Node]:
    """Return the statements of a block. A body that is one expression or statement counts as one."""
    if block is None or block.type not in ("block", "statement_block"):
        return [block] if block else []
    return [each for part in parts(block) for each in (parts(part) if part.type == "statement_list" else [part])]


def code_of(root: Node, prune: Callable[[Node], bool] = lambda node: False) -> Code:
    """Return a form in which two pieces of source are equal if they differ only in comments and layout."""
    tokens = []
    for node in walk(root, lambda each: is_comment(each) or each.type in _LAYOUT or prune(each)):
        if not node.child_count or node.type == "string_content":
            tokens.append(text_of(node))
        elif node.type not in _TRANSPARENT:
            tokens.append(f"{node.type} {len(parts(node))}")
    return tuple(tokens)


def identifiers(root: Node, prune: Callable[[Node], bool] = lambda node: False) -> Iterator[str]:
    return (text_of(node) for node in walk(root, prune) if "identifier" in node.type and not node.child_count)


def is_literal(root: Node) -> bool:
    """Whether it is a constant written out: a number, a string, or a collection of such."""
    pending = [root]
    while pending:
        node, inner = pending.pop(), list[Node]()
        callee = node.child_by_field_name("function")
        if node.type in ("string", "template_string"):
            if any(part.type in ("interpolation", "template_substitution") for part in node.children):
                return False
        elif node.type in _GROUPS:
            inner = [part for part in parts(node) if part.type != "property_identifier"]
        elif (
            node.type == "composite_literal"
            or (node.type == "macro_invocation" and text_of(node)[:4] == "vec!")
            or (callee and text_of(callee) in _RUST_WRAPPERS)
        ):
            inner = parts(node)[1:]
        elif callee and text_of(callee.child_by_field_name("field")) in _RUST_CONVERSIONS:
            inner = parts(callee)[:1]
        elif node.type not in _SCALARS and text_of(node) != "None":
            return False
        pending += inner
    return True
