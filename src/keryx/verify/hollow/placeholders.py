"""Bodies that stand in for work: empty, constant, or marked as unfinished."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tree_sitter import Node

from keryx.verify.hollow.change import ChangedSource, Sign, ancestors, holds, is_trivial, values_of
from keryx.verify.syntax.edit import ChangedFunction
from keryx.verify.syntax.nodes import identifiers, is_literal, parts, statements, text_of, walk
from keryx.verify.syntax.source import Function

_KIND = "placeholder"
_MARKER = re.compile(
    r"\b(?:TODO|FIXME|XXX)\b|(?i:\b(?:placeholder|stub(?:bed)?|for now|hard-?coded|not (?:yet )?implemented"
    r"|in a real|real implementation|implement (?:this|me|later)|simulat\w+)\b)"
)
_NOT_IMPLEMENTED = re.compile(
    r"(?s)raise NotImplemented|(?:todo|unimplemented)!"
    r"|(?:raise|throw|panic|return)\b.{0,80}(?i:not (?:yet )?implemented|unimplemented|\btodo\b|coming soon)"
)
_BRANCHES = ("if_", "elif_", "switch_case", "expression_case", "case_clause", "match_arm")
_STATEMENTS = ("raise_statement", "throw_statement", "return_statement", "macro_invocation", "call_expression")
_IDLE = re.compile(
    r"(?s)pass|\.\.\.|return;?|_ = \w+|let _ = \w+;|void \w+;?|del [\w, ]+|(?:\w+\.)?(?:logg\w+|log)\.\w+\(.*"
)
_SETS = re.compile(r"(?:(?:const|let|var|mut) )*(\w+)(?:: [^=]+)? :?= ")
_ADMITS_A_STUB = re.compile(
    r"\b(?:TODO|FIXME)\b\W*(?i:implement\W*(?:this|me|it|later)?\W*$|actual|(?:\w+ ){0,3}(?:real|for real)\b)"
    r"|(?i:\bin a real (?:implementation|app)|\breal implementation would|\bplaceholder (?:implementation|logic))"
)
_WANTS_NOTHING = re.compile(r"(?i)\b(?:return|ignor|skip|treat|empty|none|null|nil|false|true|nothing|no-?op|crash)")
_DECLARES_ONLY = re.compile(r"@(?:\w+\.)*(?:abstract\w*|overload|hookspec)")
_BASE_CLASS = re.compile(
    r"class _?(?:Base|Abstract)|class \w*(?:Base|Mixin|Interface)\b|\b(?:ABC|ABCMeta|Protocol)\b|^abstract |\btrait "
)
_ASKS_FOR_A_STUB = re.compile(
    r"(?i)\b(?:add|create|write|leave|make it|as)(?: \w+){0,3} (?:stubs?|placeholders?|skeletons?|no-?ops?)\b"
    r"|^\W*scaffold\b|\b(?:should|must|to) raise NotImplementedError"
)
_MEANT_TO_BE_IDLE = re.compile(r"(?i)no_?op|identity|^id$|pass_?through|^_?(?:default|null|always|never|ignore)")


def is_bodiless(function: Function) -> bool:
    """Whether it does nothing, or only says that it is not implemented."""
    body = _acting(function)
    return not body or (len(body) == 1 and _NOT_IMPLEMENTED.match(text_of(body[0])) is not None)


def placeholders(work: ChangedSource) -> Iterator[Sign]:
    is_wanted = _ASKS_FOR_A_STUB.search(work.goal) is not None
    for function in work.functions:
        if not _is_abstract(function.now, work):
            for sign in _whole_body(function, work) or _parts(function, work):
                yield replace(sign, leaves_goal_undone=False, is_damage=False) if is_wanted else sign
    for edit in work.edits:
        known = {text_of(node) for node in walk(edit.before.root) if node.type.endswith("comment")}
        for node in walk(edit.now.root):
            if (
                node.type.endswith("comment")
                and re.search(r"\b(TODO|FIXME)\b", text := text_of(node))
                and text not in known
            ):
                yield Sign(_KIND, edit.path, node.start_point.row + 1, f"adds `{text.strip()[:80]}`", False)


def _whole_body(function: ChangedFunction, work: ChangedSource) -> list[Sign]:
    now, before = function.now, function.before
    what = _stand_in(now) or (_ignores_its_arguments(now) if before is None else None)
    if what is None or now.is_callback or (before and _stand_in(before) and not is_bodiless(before)):
        return []
    is_hook = _is_a_hook(now, work)
    comments = " ".join(text_of(node) for node in walk(now.node) if node.type.endswith("comment"))
    # An override may refuse an operation for good.
    refuses = is_hook and now.source.language == "python" and not work.goal_names(now.short_name)
    is_marked = bool(_MARKER.search(comments)) or ("not implemented" in what and not refuses)
    doubt = is_marked or (not is_hook and _is_the_work(function, work) and _ought_to_vary(now, work))
    # A new helper that hands back its argument is weak evidence beside the asker's own check.
    doubt = is_marked or (doubt and not (work.is_proved and "hands back" in what and before is None))
    if not doubt and (is_hook or not (before or now.parameters)):
        return []
    values = values_of(now.body) if "constant" in what else set()
    is_expected = not all(map(is_trivial, values)) and any(holds(each, values) for each in work.values_in_tests(now))
    kind, what = ("returns_expected", "only returns what a test expects") if is_expected else (_KIND, what)
    is_gutted = before is not None and not _stand_in(before) and not work.goal_names(now.short_name)
    return [
        replace(
            Sign.at(kind, function, now.node, what, doubt=doubt),
            is_damage=doubt and is_gutted and "argument" not in what,
        )
    ]


def _is_a_hook(function: Function, work: ChangedSource) -> bool:
    """Whether it exists because a protocol, a parent class or a caller's option asks for one."""
    name, is_method = function.short_name, function.owner is not None or "." in function.name
    is_local = function.owner is not None and "function" in function.owner.type and not function.parameters
    if is_local or _MEANT_TO_BE_IDLE.search(name):
        return True
    return is_method and (name.startswith("__") or work.namesakes(function) > 0 or _implements(function, work))


def _is_the_work(function: ChangedFunction, work: ChangedSource) -> bool:
    """Whether the goal names it, a test calls it, or the rest of the change rests on it."""
    name = function.now.short_name
    call = re.compile(rf"\b{re.escape(name)}\(")
    is_called = any(call.search(text_of(each.now.body)) for each in work.functions if each is not function)
    return bool(function.before) or is_called or work.tests_naming(function.now) or work.goal_names(name)


def _ought_to_vary(function: Function, work: ChangedSource) -> bool:
    """Whether a constant result is suspect: it has parameters, describes an object, or stands in for data."""
    values = values_of(function.body)
    if function.parameters or is_bodiless(function):
        return True
    is_a_name = len(values) == 1 and re.fullmatch(r"[A-Za-z.][\w./+-]*", min(values))
    is_data = ("." in function.name and not is_a_name) or len(values) > 1 or any("\\n" in each for each in values)
    return is_data and not (values and all(each in work.goal for each in values))


def _ignores_its_arguments(function: Function) -> str | None:
    acting = [each for each in _acting(function) if not re.match(r"print|console\.|fmt\.Print", text_of(each))]
    text = " ".join(map(text_of, acting))
    inputs = [*function.parameters, "self", "this", "cls", "arguments", "locals", "super"]
    is_plain = function.owner is None and "." not in function.name and "@" not in function.header
    returns = re.search(r"\breturn \S", text) or function.node.child_by_field_name("return_type")
    is_unused = not re.search(rf"\b(?:{'|'.join(map(re.escape, inputs))})\b", text)
    return "uses none of its arguments" if function.parameters and is_plain and returns and is_unused else None


def _parts(function: ChangedFunction, work: ChangedSource) -> Iterator[Sign]:
    now, before = function.now, function.before
    for node in function.added(
        lambda each: each.type in _STATEMENTS and _NOT_IMPLEMENTED.match(text_of(each)) is not None
    ):
        branch = next((each for each in ancestors(node) if each.type.startswith(_BRANCHES)), None)
        words = {*values_of(branch or node), *(identifiers(condition) if (condition := _condition(branch)) else ())}
        is_asked = any(work.goal_names(word) for word in words - {"self", "this"})
        is_refusal = re.search(r"(?i)\b(raise|throw|reject|error|unsupported|not supported)", work.goal)
        doubt = (is_asked and not is_refusal) or text_of(node).startswith("todo!")
        yield Sign.at(_KIND, function, node, "has a branch that is not implemented", doubt=doubt)
    for node in function.added(lambda each: each.type.startswith(_BRANCHES) and _is_an_empty_branch(each)):
        asked = [word for word in values_of(parts(node)[0]) if word.isalpha() and work.goal_names(word)]
        if asked and not _WANTS_NOTHING.search(work.goal):
            yield Sign.at(_KIND, function, node, f"does nothing for `{min(asked)}`", doubt=True)
    for node in (each for each in walk(now.node) if each.type.endswith("comment")):
        if _ADMITS_A_STUB.search(text := text_of(node)) and text not in text_of(before.node if before else None):
            yield Sign.at(_KIND, function, node, f"says `{text[:80]}`", doubt=_is_the_work(function, work))
    used = set(identifiers(now.body))
    is_plain = before is None and now.owner is None and "." not in now.name and "@" not in now.header
    is_asked_for = (
        is_plain
        and re.search(rf"`{re.escape(now.short_name)}[(`]|\b{re.escape(now.short_name)}\(", work.goal) is not None
    )
    for name in set(now.parameters) - set(before.parameters if before else ()) - used:
        is_read = re.search(rf"\blocals\(\)|\barguments\b|\{{{re.escape(name)}\b", text_of(now.body))
        is_field = re.search(rf"\b(?:private|public|protected|readonly) {re.escape(name)}\b", now.header)
        if not (name.startswith("_") or is_read or is_field) and (is_asked_for or work.goal_names(name)):
            doubt = before is not None or is_asked_for
            yield Sign.at(_KIND, function, now.node, f"takes `{name}` and never uses it", doubt=doubt)


def _is_an_empty_branch(branch: Node) -> bool:
    """Whether all that it does is to give up with an empty value."""
    inner = parts(branch)
    body = [
        each for part in inner[1:2] for each in (parts(part) if part.type == "statement_list" else statements(part))
    ]
    results = [each for statement in body for each in (parts(statement) if "return" in statement.type else [statement])]
    is_empty = (_IDLE.fullmatch(text_of(each)) or (is_literal(each) and not any(values_of(each))) for each in results)
    is_choice = len(inner) > 1 and ("==" in text_of(inner[0]) or not branch.type.startswith(("if_", "elif_")))
    return is_choice and all(is_empty) and not re.search(r"\b[Tt]rue\b|\b[Ff]alse\b", text_of(inner[1]))


def _condition(branch: Node | None) -> Node | None:
    return next(iter(parts(branch)), None)


def _acting(function: Function) -> list[Node]:
    return [each for each in statements(function.body) if not _IDLE.fullmatch(text_of(each))]


def _stand_in(function: Function) -> str | None:
    """Say how its body falls short of doing anything, or return None if it does not."""
    body = _acting(function)
    if is_bodiless(function):
        stores = re.search(r"\b(?:private|public|protected|readonly) \w", function.header.partition("(")[2])
        return "only says that it is not implemented" if body else None if stores else "has an empty body"
    constants = [found[1] for each in body[:-1] if (found := _SETS.match(text_of(each))) and _sets_a_constant(each)]
    if len(constants) < len(body) - 1 or (value := _value_of(body[-1], function)) is None:
        return None
    if (
        text_of(value) in constants
        or is_literal(value)
        or re.fullmatch(r"(?:list|dict|set|str|tuple)\(\)|Promise\.resolve\(\w*\)", text_of(value))
    ):
        return "only returns a constant"
    first, *rest = [text_of(each) for each in (parts(value) if value.type == "expression_list" else [value])] or [""]
    given = re.sub(r"^(?:Ok|Some|String::from)\((.*)\)$", r"\1", first)
    if re.search(r": &str\b.*-> (?:\w+<)?String\b", function.header):
        given = re.sub(r"\.(?:to_string|to_owned|into)\(\)$", "", given)
    return "only hands back its argument" if given in function.parameters and set(rest) <= {"nil"} else None


def _sets_a_constant(statement: Node) -> bool:
    values = (node.child_by_field_name("right") or node.child_by_field_name("value") for node in walk(statement))
    value = next(filter(None, values), None)
    return value is not None and is_literal(value)


def _value_of(statement: Node, function: Function) -> Node | None:
    """Return the expression that a body of this one statement returns."""
    node = parts(statement)[0] if statement.type == "expression_statement" and parts(statement) else statement
    if node.type in ("return_statement", "return_expression"):
        return next(iter(parts(node)), None)
    return statement if function.source.language == "rust" or statement == function.body else None


def _is_abstract(function: Function, work: ChangedSource) -> bool:
    if _DECLARES_ONLY.search(function.header):
        return True
    in_class = function.owner is not None and "function" not in function.owner.type
    if (
        not in_class
        or not is_bodiless(function)
        or (function.source.language == "rust" and _implements(function, work))
    ):
        return False
    is_base = _BASE_CLASS.search(text_of(function.owner).partition("\n")[0])
    name = re.escape(text_of(function.owner.child_by_field_name("name") if function.owner else None))
    is_extended = re.search(rf"(?:class \w+\(.*|extends )\b{name}\b", text_of(function.source.root))
    return bool(is_base) or (work.namesakes(function) > 0 and (bool(is_extended) or not _has_a_parent(function)))


def _has_a_parent(function: Function) -> bool:
    owner = function.owner
    inherits = (each for each in (owner.children if owner else ()) if each.type in ("argument_list", "class_heritage"))
    return any(text_of(each) != "(object)" for each in inherits) or bool(owner and owner.child_by_field_name("trait"))


def _implements(function: Function, work: ChangedSource) -> bool:
    """Whether it may be there because an interface from elsewhere asks for it."""
    if function.source.language == "rust":
        return _has_a_parent(function)
    return (
        (_has_a_parent(function) or function.source.language == "go")
        and not work.goal_names(function.short_name)
        and not work.tests_naming(function)
    )
