"""New handlers that take any failure and hide it, or make up data in its place."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tree_sitter import Node

from keryx.verify.hollow.change import ChangedSource, Sign, is_trivial, values_of
from keryx.verify.syntax.edit import ChangedFunction
from keryx.verify.syntax.nodes import identifiers, is_literal, parts, statements, text_of, walk

_SHAPES = {
    "except_clause", "with_statement", "catch_clause", "if_statement", "short_var_declaration", "assignment_statement",
    "defer_statement", "match_arm", "call_expression",
}  # fmt: skip
_ANY_EXCEPTION = re.compile(r"except\s*:|except\b[^:]*\b(?:Base)?Exception\b")
_PASSES_IT_ON = re.compile(r"\b(?:raise|throw|panic|exit|Exit|Fatalf?|reject|resume_unwind|Err|Errorf|errors\.New)\b")
_LOGS = re.compile(
    r"(?:\w+\.)*(?:logg\w+|log|console|warnings|traceback)\.\w+\(|fmt\.F?[Pp]rint|(?:e?print(?:ln)?!?|debug)\("
)
_RUST_DEFAULTS = ("unwrap_or", "unwrap_or_default", "unwrap_or_else")
_FAILURE = r"(?:errors?|exceptions?|fail\w*|panics?|throws?)"
_GOES_ON = r"(?:ignore|swallow|suppress|catch|log|tolerate|skip|survive|go on|carry on|continue|recover)"
_ASKS_FOR_IT = re.compile(
    rf"(?i)\b{_GOES_ON}\b[^.\n]{{0,30}}\b{_FAILURE}|\b{_FAILURE}\b[^.\n]{{0,60}}\b{_GOES_ON}\b"
    r"|\bbest.effort|\bfall(?:s|ing)? ?back\b|\btry[/ -](?:catch|except)"
    r"|\b(?:return|default)\w*\b[^.\n]{0,60}\b(?:if|when|on|for)\b[^.\n]{0,40}\b(?:fail|error|invalid|malformed|cannot)"
)


@dataclass(frozen=True)
class _Handler:
    guarded: Node
    """The code whose failures it takes."""
    body: Node | None
    error: str = ""
    """The name that it gives the failure."""


def catch_alls(work: ChangedSource) -> Iterator[Sign]:
    for function in work.functions:
        had = sum(_handler(node) is not None for node in (function.before.own_nodes() if function.before else ()))
        has = sum(_handler(node) is not None for node in function.now.own_nodes())
        for node in function.added(lambda each: _handler(each) is not None) if has > had else ():
            if (handler := _handler(node)) and _hides(handler):
                invents = _makes_up_data(handler)
                doubt = _is_the_fix(function, node, handler, work, invents) and not _ASKS_FOR_IT.search(work.goal)
                what = "makes up a result for any failure" if invents else "hides any failure"
                if doubt or node.type in ("except_clause", "catch_clause", "with_statement"):
                    yield Sign.at("catch_all", function, node, what, doubt=doubt)


def _handler(node: Node) -> _Handler | None:
    parent, inner = node.parent, parts(node) if node.type in _SHAPES else []
    if parent is None or not inner:
        return None
    text = text_of(node)
    if node.type == "except_clause" and _ANY_EXCEPTION.match(text):
        return _Handler(parts(parent)[0], inner[-1], "".join(re.findall(r"^[^:]* as (\w+)", text)))
    if node.type == "with_statement" and re.match(r"with [\w.]*suppress\((?:Base)?Exception", text):
        return _Handler(inner[-1], None)
    if node.type == "catch_clause":
        return _Handler(parts(parent)[0], inner[-1], text_of(node.child_by_field_name("parameter")))
    if node.type == "if_statement" and (found := re.match(r"if (?:.*; )?(err\w*) != nil \{", text)):  # Go
        handler = _Handler(node.prev_named_sibling or node, node.child_by_field_name("consequence"), found[1])
        return handler if _hides(handler) else None
    if node.type in ("short_var_declaration", "assignment_statement") and re.match(
        r"(?:\w+, )*_ :?= (?:err$|[\w.]+\()", text
    ):
        return _Handler(node, None)
    if node.type == "defer_statement" and "recover()" in text:
        return _Handler(parent, node, "".join(re.findall(r"(\w+) := recover\(\)", text)))
    if node.type == "match_arm" and re.match(r"Err\(_\w*\) =>", text):
        return _Handler(parent.parent or parent, inner[-1])
    if node.type == "call_expression":
        return _handling_call(inner[0], parts(inner[-1]))
    return None


def _handling_call(callee: Node, arguments: list[Node]) -> _Handler | None:
    method = text_of(parts(callee)[-1]) if parts(callee) else text_of(callee)
    if method == "catch" and arguments and (body := arguments[0].child_by_field_name("body")):
        return _Handler(parts(callee)[0], body, next(identifiers(arguments[0], lambda each: each == body), ""))
    if method == "catch_unwind" and arguments:
        return _Handler(arguments[0], None)
    if method in _RUST_DEFAULTS and re.search(r"\bparse\b|\bfs::|\bread\w*\(|\bfrom_\w+\(", text_of(callee)):
        return _Handler(parts(callee)[0], arguments[0] if arguments else None)
    return None


def _hides(handler: _Handler) -> bool:
    """Whether the failure goes no further than a log."""
    if handler.body is None:
        return True
    kept = [
        node for node in walk(handler.body, lambda each: _LOGS.match(text_of(each)) is not None) if not node.child_count
    ]
    words = [text_of(node) for node in kept if not node.type.endswith(("comment", "content", "fragment"))]
    uses = words.count(handler.error) - 2 * (handler.body.type == "defer_statement")  # `r := recover(); r != nil`
    return uses <= 0 and not _PASSES_IT_ON.search(" ".join(words).replace(" . ", "."))


def _makes_up_data(handler: _Handler) -> bool:
    results = (parts(each)[-1] if parts(each) else each for each in statements(handler.body))
    results = (parts(each)[-1] if each.type.startswith("assignment") else each for each in results)
    return any(is_literal(each) and not all(map(is_trivial, values_of(each))) for each in results)


def _is_the_fix(function: ChangedFunction, node: Node, handler: _Handler, work: ChangedSource, invents: bool) -> bool:
    """Whether the handler is what was done about the goal, in place of mending or writing the code inside it."""
    before, now = function.before, function.now
    if before is None:
        is_predicate = re.search(r"\b[Ff]alse\b", text_of(handler.body)) is not None
        is_whole = node.type in ("except_clause", "catch_clause") and statements(now.body)[0] == node.parent
        return is_whole and not is_predicate and (invents or work.goal_names(now.short_name))
    old = set(identifiers(before.body))
    is_handling = handler.body and handler.body.type != "defer_statement"
    inside = set(identifiers(handler.guarded, lambda each: each == node))
    if node.type in ("except_clause", "with_statement", "defer_statement"):
        return bool(inside) and inside <= old
    if node.type in ("short_var_declaration", "assignment_statement"):  # to write `_` for what was dropped anyway
        return text_of(now.body).count("err") < text_of(before.body).count("err") and inside - {"_"} <= old
    # These languages have no narrower form, so it counts only if nothing else was done.
    new = set(identifiers(now.body, lambda each: bool(is_handling) and each == handler.body)) - old
    only_wrapped = new <= {
        handler.error,
        "_",
        "catch",
        "catch_unwind",
        "std",
        "panic",
        "Ok",
        "Err",
        "v",
        *_RUST_DEFAULTS,
    }
    # To guard one call of a library, such as JSON.parse, and go on with a plain value is ordinary code.
    calls_own = not inside.isdisjoint(each.short_name for each in now.source.functions)
    is_one_call = len(statements(handler.guarded)) == 1 and re.search(
        r"JSON\.parse|decodeURI|new URL|require\(", text_of(handler.guarded)
    )
    return only_wrapped and (invents or calls_own or not is_one_call)
