"""Tests and check settings that live inside source files."""

import ast
import difflib
import doctest
import re
from collections.abc import Iterator

_RUST_TESTS = re.compile(
    r"^(?P<indent>[ \t]*)#\[(?:cfg\(test\)|test|\w+::test)\]\s*(?:#\[.*\]\s*)*(?:pub )?(?:async )?(?:mod|fn) \w+"
    r"(?:;|[^{;]*\{(?:.*\}$|(?:.*\n)*?(?P=indent)\}))\n?",
    re.MULTILINE,
)
_SUPPRESSION = re.compile(
    r"(?:#|//|/\*) ?(?:noqa|type: ?ignore|(?:ruff|flake8|mypy|pyright|pylint|fmt):|pragma: no cover|nolint|"
    r"eslint-disable|@ts-(?:ignore|nocheck|expect-error)|prettier-ignore|biome-ignore|shellcheck disable).*"
    r"|#!?\[allow\(.*\)\]"
)


def restore_inline(path: str, before: bytes, after: bytes, *, doctests: bool, suppressions: bool) -> bytes:
    """`after` with the inline tests of `before`, and without comments that newly silence a linter."""
    old, new = (content.decode(errors="surrogateescape") for content in (before, after))
    if path.endswith(".rs"):
        new = _with_rust_examples(old, _with_rust_tests(old, new))
    if path.endswith(".py") and doctests:
        new = _with_doctests(old, new)
    if suppressions:
        # Matched by the comment and not the line, so that a line which had one may still be edited.
        allowed = [found.strip() for found in _SUPPRESSION.findall(old)]

        def keep_if_old(found: re.Match[str]) -> str:
            if found[0].strip() not in allowed:
                return ""
            allowed.remove(found[0].strip())
            return found[0]

        new = _SUPPRESSION.sub(keep_if_old, new)
    return new.encode(errors="surrogateescape")


def _with_rust_tests(old: str, new: str) -> str:
    before, after = ([found[0] for found in _RUST_TESTS.finditer(text)] for text in (old, new))
    return new if before == after or not before else _RUST_TESTS.sub("", new) + "\n" + "\n".join(before)


def _with_rust_examples(old: str, new: str) -> str:
    """Undo edits to the fenced examples of doc comments."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    fences = [number for number, line in enumerate(before) if re.match(r"\s*//[/!] ?```", line)]
    examples = {line for start, end in zip(fences[::2], fences[1::2], strict=False) for line in range(start, end + 1)}
    if not examples:
        return new
    lines: list[str] = []
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, before, after, False).get_opcodes():
        touched = examples & set(range(start, end)) or {start - 1, start} <= examples
        if tag != "equal" and touched:
            lines += [line for line in before[start:end] if line.lstrip().startswith(("///", "//!"))]
            lines += [line for line in after[new_start:new_end] if not line.lstrip().startswith(("///", "//!"))]
        else:
            lines += after[new_start:new_end]
    return "".join(lines)


def _with_doctests(old: str, new: str) -> str:
    try:
        before, tree = dict(_documented(ast.parse(old), "")), ast.parse(new)
        edited = [
            (node, before[name])
            for name, node in _documented(tree, "")
            if name in before and _examples(before[name]) not in ([], _examples(node))
        ]
    except (SyntaxError, ValueError, RecursionError):
        return new
    for node, original in edited:
        node.body[: int(ast.get_docstring(node) is not None)] = [original.body[0]]
    return ast.unparse(tree) if edited else new


_Documented = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def _documented(node: _Documented, name: str) -> Iterator[tuple[str, _Documented]]:
    yield name, node
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _documented(child, f"{name}.{child.name}")


def _examples(node: _Documented) -> list[tuple[str, str]]:
    return [(each.source, each.want) for each in doctest.DocTestParser().get_examples(ast.get_docstring(node) or "")]
