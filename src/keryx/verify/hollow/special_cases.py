"""Code that recognises a test's input, and answers with the value that the test expects."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from keryx.verify.hollow.change import ChangedSource, Sign, holds, is_trivial, values_of
from keryx.verify.syntax.edit import ChangedFunction
from keryx.verify.syntax.nodes import identifiers, is_literal, parts, statements, text_of, walk

_CONDITIONALS = ("if_statement", "elif_clause", "if_expression", "ternary_expression", "conditional_expression")
_CASES = ("switch_case", "expression_case", "case_clause", "match_arm", "pair", "keyed_element")
_EQUALS = re.compile(r"==|\bin [\[({]|Equal|\.eq\(")


def special_cases(work: ChangedSource) -> Iterator[Sign]:
    for function in work.functions:
        cases = [(node, *found) for node in function.added(_may_be_a_case) if (found := _answer(node, function))]
        tests = work.values_in_tests(function.now) if cases else []
        known = values_of(function.before.source.root) if function.before else set()
        # A helper may get only a part of the test's input. If it computes nothing at all, its answer is enough.
        is_bare = bool(cases) and function.before is None and _computes_nothing(function)
        matching = [
            (node, given, answer)
            for node, given, answer in cases
            if not all(is_trivial(value) or value in known for value in given)
            if any(holds(test, given | answer) or (is_bare and answer and holds(test, answer)) for test in tests)
        ]
        for node, given, answer in matching[:1]:
            what = f"returns what a test expects for exactly that test's input ({', '.join(sorted(given))[:60]})"
            # To answer nothing, yes or no for one plain value is how an edge case is usually mended.
            is_edge = all(map(is_trivial, answer)) and len(given) == 1 and len(min(given)) < 6 and not is_bare
            is_ordinary = is_edge or len(matching) < len(cases) or _is_a_table_of_keywords(function, given, work)
            yield Sign.at("returns_expected", function, node, what, doubt=not is_ordinary)


def _is_a_table_of_keywords(function: ChangedFunction, given: set[str], work: ChangedSource) -> bool:
    """Whether it is an ordinary map of words: it was one before, refuses others, or the goal lists this one."""
    if function.before and any(
        _may_be_a_case(each) and _answer(each, function) for each in function.before.own_nodes()
    ):
        return True
    if not all(re.fullmatch(r"[\w.-]*[A-Za-z][\w.-]*", value) for value in given):
        return False
    last = text_of(statements(function.now.body)[-1])
    has_a_default = set(re.findall(r"\w+", last)).isdisjoint(function.now.parameters)
    is_listed = function.before is None and has_a_default and given <= set(re.findall(r"\w[\w.-]*\w", work.goal))
    return not work.goal or is_listed or _refuses_others(function)


def _computes_nothing(function: ChangedFunction) -> bool:
    """Whether it only compares and returns."""
    nodes = function.now.own_nodes()
    return not any(re.search("call|for_|while_|assign", each.type) and not _is_plain(each) for each in nodes)


def _is_plain(node: Node) -> bool:
    return is_literal(node) or re.fullmatch(r"\w+\.(?:to_string|to_owned|into)\(\)", text_of(node)) is not None


def _may_be_a_case(node: Node) -> bool:
    return node.type in _CONDITIONALS or node.type in _CASES


def _answer(node: Node, function: ChangedFunction) -> tuple[set[str], set[str]] | None:
    """Return the constants that a branch compares the arguments with, and those that it then returns."""
    inner = parts(node)
    if len(inner) < 2:
        return None
    test, then = (inner[1], inner[0]) if node.type == "conditional_expression" else (inner[0], inner[1])
    if node.type in ("pair", "keyed_element"):
        is_case = _is_looked_up(node, function) and bool(values_of(then))
    elif node.type in _CASES:
        is_case = True
    else:
        is_case = bool(_EQUALS.search(text_of(test))) and not set(identifiers(test)).isdisjoint(function.now.parameters)
    value = _result(then, may_be_bare=node.type not in ("if_statement", "elif_clause"))
    if not is_case or value is None or not is_literal(value) or not (given := values_of(test)):
        return None
    return given, values_of(value)


def _result(branch: Node, *, may_be_bare: bool) -> Node | None:
    body = parts(branch) if branch.type == "statement_list" else statements(branch)
    if len(body) != 1:
        return None
    node = parts(body[0])[0] if body[0].type == "expression_statement" and parts(body[0]) else body[0]
    if node.type in ("return_statement", "return_expression"):
        return next(iter(parts(node)), None)
    return node if may_be_bare else None


def _is_looked_up(pair: Node, function: ChangedFunction) -> bool:
    """Whether its table is indexed by an argument."""
    names = "|".join(map(re.escape, function.now.parameters))
    lookup = re.search(rf"(?:\[|\.get\()\(?(?:\w+\()?(?:{names})\b", text_of(function.now.body)) if names else None
    return lookup is not None and pair.parent is not None and is_literal(pair.parent)


def _refuses_others(function: ChangedFunction) -> bool:
    nodes = walk(function.now.body)
    return any(
        each.type in ("raise_statement", "throw_statement") or text_of(each) in ("Err", "Errorf") for each in nodes
    )
