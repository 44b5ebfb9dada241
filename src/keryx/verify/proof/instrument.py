"""Rewriting changed functions so that a switch file knocks any one of them out.

One build then serves every knock-out, a child process obeys the switch whatever its environment, and a test that
reads the source as text sees no difference between a knock-out and the control run.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tree_sitter import Node

from keryx.verify.syntax.edit import ChangedFunction
from keryx.verify.syntax.nodes import Splice, parts, spliced, statements, text_of, walk
from keryx.verify.syntax.source import Function, SourceFile

PROBES = Path(__file__).with_name("probes")
_RUST_PANIC = 'keryx_std::panic!("knocked out")'
_RUST_VALUES = {
    r"\(\)": "()",
    r"bool": "keryx_variant == 1",
    r"i(8|16|32|64|128|size)": "if keryx_variant == 1 { 47 } else { -47 }",
    r"u(8|16|32|64|128|size)": "if keryx_variant == 1 { 47 } else { 94 }",
    r"f(32|64)": "if keryx_variant == 1 { 47.5 } else { -47.5 }",
    r"char": "'k'",
    r"&('\w+ )?str": '"keryx"',
    r"String|PathBuf|Cow<('\w+, ?)?str>": '"keryx".into()',
    r"&('\w+ )?\[[^;]*\]": "&[]",
    r"(\w+::)*fmt::Result": "keryx_std::result::Result::Ok(())",
}


@dataclass(frozen=True, eq=False)
class Point:
    """A changed function that can be knocked out."""

    number: int
    function: ChangedFunction

    @property
    def language(self) -> str:
        return self.function.now.source.language

    @property
    def only_raises(self) -> bool:
        """Whether its knock-out is a panic, which any call notices, since no other value of its type can be made."""
        result = self.function.now.node.child_by_field_name("return_type")
        return self.language == "rust" and _rust_value(result) is None

    def values(self, observed: Sequence[str]) -> list[str]:
        """Return the values to put in the switch, given those that the control run suggested."""
        node = self.function.now.node
        if self.language in ("python", "javascript"):
            return list(observed[:3]) or [""]
        has_result = node.child_by_field_name("result") or node.child_by_field_name("return_type")
        return ["1", "2"] if has_result and not self.only_raises else ["1"]


def can_be_knocked_out(function: Function) -> bool:
    """Whether it parses, and is not a Rust `const fn`, which cannot read a switch."""
    is_const = function.source.language == "rust" and re.search(r"\bconst (\w+ )?fn\b", function.header)
    return not is_const and not function.node.has_error


def instrumented(source: SourceFile, points: Sequence[Point], folder: Path, fixed: Point | None = None) -> bytes:
    """Return the file with a guard in each of these functions.

    `folder` holds the switch and the log. `fixed` is knocked out where JavaScript cannot read files.
    """
    helper, language = f"keryxProbe{points[0].number}", source.language
    openers, closers = list(_header(source, folder)), list[Splice]()
    for point in points:
        function = point.function.now
        match language:
            case "python":
                openers += _python(function, point.number)
            case "javascript":
                openers += _javascript(function, point.number, helper)
                closers[:0] = [_at(function.body.end_byte, "}")] * (function.body.type != "statement_block")
            case "go":
                openers += _go(function, point.number, helper)
            case "rust":
                openers.append(_rust(function, point.number, folder))
        if language in ("python", "javascript") and not _is_generator(function):
            probe = "__keryx__" if language == "python" else f"{helper}()"
            for value in _returned(function):
                openers.append(_at(value.start_byte, f" {probe}.leave({point.number}, ("))
                closers.insert(0, _at(value.end_byte, "))"))
    template = {"javascript": "knock_out.js", "go": "knock_out.go.in"}.get(language)
    footer = "\n" + (PROBES / template).read_text() if template else ""
    footer = re.sub(r"KERYX(?!_)", helper, footer).replace("FIXED", str(fixed.number) if fixed else "")
    return spliced(source.content, closers + openers) + footer.replace("FOLDER", str(folder)).encode()


def _at(position: int, text: str) -> Splice:
    return Splice(position, position, text.encode())


def _header(source: SourceFile, folder: Path) -> Iterator[Splice]:
    top = parts(source.root)
    if source.language == "python":
        first = next(each for each in top if each.type != "future_import_statement")
        code = f"__import__('pathlib').Path({str(folder / 'knock_out.py')!r}).read_bytes()"
        load = f"exec({code}, {{'FOLDER': {str(folder)!r}}})"
        yield _at(first.start_byte, f"'__keryx__' in vars(__import__('builtins')) or {load}  # ruff: noqa\n")
    elif source.language == "javascript":
        start = re.match(rb"(\xef\xbb\xbf)?(#!.*\n)?", source.content)
        yield _at(start.end() if start else 0, "// @ts-nocheck\n")
    elif source.language == "go":
        yield _at(top[0].end_byte, '; import (keryxos "os"; keryxreflect "reflect"; keryxsync "sync")')


def _own_code(function: Function) -> Iterator[Node]:
    """Yield the nodes of its body, without inner functions, whose `return` and `yield` are their own."""
    inner = ("function", "lambda", "method_definition", "func_literal")
    return walk(function.body, lambda node: node.is_named and any(word in node.type for word in inner))


def _is_generator(function: Function) -> bool:
    return any(node.type in ("yield", "yield_expression") for node in _own_code(function))


def _returned(function: Function) -> list[Node]:
    if function.body.type not in ("block", "statement_block"):
        return [function.body]
    values = (value for node in _own_code(function) if node.type == "return_statement" for value in parts(node)[:1])
    return [value for value in values if value.type != "none" or function.short_name != "__init__"]


def _class_made(function: Function) -> str:
    """Return the source of a lambda that gives the class of its result, if that is always the same."""
    is_python = function.source.language == "python"
    call = r"((?:\w+\.)*[A-Z]\w*)\((?!\))" if is_python else r"new ((?:\w+\.)*[A-Z]\w*)\((?!\))"
    made = {found and found[1] for found in (re.match(call, text_of(each)) for each in _returned(function))}
    name = made.pop() if len(made) == 1 else None
    return ("lambda: " if is_python else "() => ") + name if name else ""


def _python(function: Function, number: int) -> Iterator[Splice]:
    leave = "return" if _is_generator(function) else f"return __keryx__.value({_class_made(function)})"
    leave = "yield; return" if "contextmanager" in function.header else leave
    guard, content = f"if __keryx__.enter({number}): {leave}", function.source.content
    if function.node.type == "lambda":
        yield _at(function.body.start_byte, f"__keryx__.value() if __keryx__.enter({number}) else")
        return
    if not (body := statements(function.body)):
        return
    lead = content[content.rfind(b"\n", 0, body[0].start_byte) + 1 : body[0].start_byte].decode(errors="replace")
    if not lead.strip():
        yield _at(body[0].start_byte, f"{guard}\n{lead}")
    else:  # the body stands on the line of its `def`
        outer = content[function.node.start_byte - function.node.start_point.column : function.node.start_byte]
        indent = re.sub(r"\S", "", outer.decode(errors="replace")) + " "
        yield _at(function.body.start_byte, f"\n{indent}{guard}\n{indent}")


def _javascript(function: Function, number: int, helper: str) -> Iterator[Splice]:
    guard, body = f"if ({helper}().enter({number})) return {helper}().value({_class_made(function)});", function.body
    if body.type != "statement_block":
        yield _at(body.start_byte, f"{{ {guard} return")
    elif supers := [each for each in statements(body) if re.match(r"super\s*\(", text_of(each))]:
        yield _at(supers[0].end_byte, f"; {guard}")  # to return before that is an error
    else:
        yield _at(next((each.start_byte for each in statements(body)), body.end_byte - 1), f";{guard}")


def _go(function: Function, number: int, helper: str) -> Iterator[Splice]:
    """Yield the guard, and name the results, since a parameter may hide the name of their type."""
    result, names = function.node.child_by_field_name("result"), list[str]()
    is_list = result is not None and result.type == "parameter_list"
    for each in parts(result) if is_list else filter(None, [result]):
        named = each.children_by_field_name("name") if is_list else []
        for name in named:
            names.append(f"keryx{len(names)}" if text_of(name) == "_" else text_of(name))
            yield Splice(name.start_byte, name.end_byte, names[-1].encode())
        if not named:
            names.append(f"keryx{len(names)}")
            yield _at(each.start_byte, f"{names[-1]} " if is_list else f"({names[-1]} ")
            yield _at(each.end_byte, "" if is_list else ")")
    fills = "".join(f"{helper}other(keryxreflect.ValueOf(&{name}).Elem(), keryxv, 0); " for name in names)
    yield _at(function.body.start_byte + 1, f' if keryxv := {helper}("{number}"); keryxv > 0 {{ {fills}return }}; ')


def _rust(function: Function, number: int, folder: Path) -> Splice:
    value = _rust_value(function.node.child_by_field_name("return_type")) or _RUST_PANIC
    guard = " ".join((PROBES / "knock_out.rs.in").read_text().split())
    guard = guard.replace("NUMBER", str(number)).replace("VALUE", value).replace("FOLDER", str(folder))
    body = (each for each in statements(function.body) if each.type != "inner_attribute_item")
    return _at(next((each.start_byte for each in body), function.body.end_byte - 1), guard)


def _rust_value(kind: Node | None, depth: int = 0) -> str | None:
    """Return an expression of this type, if one can be told from the way that the type is written."""
    written = text_of(kind) or "()"
    if known := next((value for name, value in _RUST_VALUES.items() if re.fullmatch(name, written)), None):
        return known
    if kind is None or depth > 4:
        return None
    if kind.type == "tuple_type":
        members = [_rust_value(each, depth + 1) for each in parts(kind)]
        return None if None in members else f"({''.join(f'{each}, ' for each in members)})"
    arguments = [each for each in parts(kind.child_by_field_name("type_arguments")) if each.type != "lifetime"]
    inner = _rust_value(arguments[0], depth + 1) if arguments else None
    match text_of(kind.child_by_field_name("type")).rpartition("::")[2] if arguments else "":
        case "Result" if inner:
            return f"keryx_std::result::Result::Ok({inner})"
        case "Option":
            return f"keryx_std::option::Option::{f'Some({inner})' if inner else 'None'}"
        case "Vec" if inner:
            return f"(0..keryx_variant).map(|_| {inner}).collect()"
        case "Vec" | "HashMap" | "BTreeMap" | "HashSet" | "BTreeSet" | "VecDeque" if len(arguments) < 3:
            return "keryx_std::default::Default::default()"
    return None
