"""New code that the product never puts to use: a function that only tests call, or an option that nothing reads."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from keryx.verify.hollow.change import ChangedSource, Sign, ancestors
from keryx.verify.syntax.edit import ChangedFunction
from keryx.verify.syntax.mentions import Mentions, is_code
from keryx.verify.syntax.nodes import parts, text_of, walk
from keryx.verify.syntax.source import SourceFile, language_of, parse

_KIND = "never_wired_in"
_ONLY_AN_EXAMPLE = re.compile(
    r"(?i)\b(?:like|see|as in|similar|leave|unchanged"
    r"|do not|don't|without (?:chang|touch)\w*|later|same way|based on|mirror\w*)\b"
)
_FILE = re.compile(r"[\w./-]+\.\w{1,4}\b")
_ENTRY_POINT = re.compile(r"(?i)\b(?:to|in|into|from|through|on) the (cli|main|server|api|app)\b")
_IDENTIFIER = re.compile(r"\w+(?=\()|(?<=[`.])\w+(?=`)|\b\w+_\w+|\b[a-z]+[A-Z]\w+")
_OPTION = re.compile(r"(?<![\w-])--?([a-z][\w-]+)|\b(?:option|flag|argument|parameter|setting) `(\w+)`")
_DECLARES_AN_OPTION = re.compile(r"(?i)(?:add_?(?:argument|option)|\.option|flags?(?:\(\))?\.\w+VarP?)$")
_READS_THEM_ALL = re.compile(rb"\bvars\(|\*\*\w|\.\.\.\w*(?:opt|arg)|\bdest=|__dict__|getattr\(")
_CALLS = ("call", "call_expression")


def never_wired_in(work: ChangedSource) -> Iterator[Sign]:
    new = [each for each in work.functions if _could_go_unused(each, work)]
    places = sorted(_unchanged_places(work)) if new and work.goal else []
    is_partly_wired = bool(new) and any(_uses(each, work) for each in work.functions if each.before is None)
    for function in new:
        name = function.now.short_name
        uses = _uses(function, work)
        if any(language_of(path) is None for path in work.mentions.of(name) if not work.is_test(path)):
            continue
        if what := _why_idle(function, uses) if uses else _why_unused(function, work, places, is_partly_wired):
            yield Sign.at(_KIND, function, function.now.node, what, doubt=bool(work.goal))


def _uses(function: ChangedFunction, work: ChangedSource) -> list[tuple[SourceFile, Node]]:
    """Return its uses outside the tests. In a plain function's own file, a property of its name does not count."""
    name, is_plain = function.now.short_name, "." not in function.now.name
    found = ((source, node) for source in _sources(work, work.mentions, name) for node in source.uses_of(name))
    return [
        (source, node)
        for source, node in found
        if not (is_plain and source.path == function.path and text_of(node.prev_sibling) == ".")
    ]


def _could_go_unused(function: ChangedFunction, work: ChangedSource) -> bool:
    """Whether it is new, tested by name, and not of the sort that a framework or an interface calls."""
    now = function.now
    is_registered = now.is_callback or re.search(r"@(?!static|class|property|cache|lru)", now.header)
    if function.before or is_registered or now.short_name.startswith("__") or now.short_name == "main":
        return False
    return work.tests_naming(now) and not work.namesakes(now)


def _why_unused(function: ChangedFunction, work: ChangedSource, places: list[str], is_partly_wired: bool) -> str | None:
    """Say why a function that only tests call leaves the goal undone. Return None if it may be a library's new API."""
    name = function.now.short_name
    if places:
        return f"is called only by tests, and {', '.join(places[:3])}, which the goal names, did not change"
    if not is_partly_wired and _options_in(work.goal) and not work.goal_names(name):
        return "is called only by tests, so the option that the goal asks for does not use it"
    comments = (text_of(node) for edit in work.edits for node in walk(edit.now.root) if node.type.endswith("comment"))
    call = re.compile(rf"(?m)^(?:#|//)\s+(?:[\w.]+ :?= |return )[\w.]*\b{re.escape(name)}\(")
    return (
        "is called only by tests; its call in the product is commented out" if any(map(call.search, comments)) else None
    )


def _why_idle(function: ChangedFunction, uses: list[tuple[SourceFile, Node]]) -> str | None:
    if all(_is_switched_off(source, node) for source, node in uses):
        return "is called only under a condition that is never true"
    if _only_computes(function) and all(_is_discarded(node) for _, node in uses):
        return "only computes a result, which each caller throws away"
    return None


def _sources(work: ChangedSource, mentions: Mentions, *names: str) -> list[SourceFile]:
    paths = (path for path in sorted(mentions.of(*names)) if language_of(path) and not work.is_test(path))
    return [parse(path, mentions.contents[path]) for path in paths]


def _is_switched_off(source: SourceFile, use: Node) -> bool:
    conditions = (each.child_by_field_name("condition") for each in ancestors(use) if each.type.startswith("if_"))
    for condition in (text_of(each) for each in conditions if each and not re.search(r"\bor\b|\|\|", text_of(each))):
        for term in re.split(r"\band\b|&&", condition.strip("()")):
            settings = re.findall(rf"(?m)\b{re.escape(term.strip())}(?:: \w+)? :?= (\w+)", text_of(source.root))
            if term.strip() in ("False", "false", "0") or (
                term.strip().isupper() and settings in (["False"], ["false"])
            ):
                return True
    return False


def _only_computes(function: ChangedFunction) -> bool:
    """Whether it returns a value and has none of the usual ways of leaving a trace."""
    now = function.now
    text = text_of(now.body)
    declared = now.node.child_by_field_name("result") or now.node.child_by_field_name("return_type")
    returns = re.search(r"\breturn [^\s;]", text) or (declared and text_of(declared) not in ("None", ": void"))
    acts = re.search(r"\b(?:raise|throw|panic|print\w*|write\w*|open|global|await|assert)\b", text)
    targets = (each.child_by_field_name("left") for each in now.own_nodes() if "assign" in each.type)
    stores = any(re.search(r"[.\[*]", text_of(each)) for each in targets)
    is_statement = (
        each.type == "expression_statement" and parts(each)[0].type in _CALLS for each in now.own_nodes() if parts(each)
    )
    ends_so = now.source.language == "rust"  # where a tail is no statement, its calls are the result
    return bool(returns) and not (acts or stores) and "&mut" not in now.header and (ends_so or not any(is_statement))


def _is_discarded(use: Node) -> bool:
    call = next((each for each in ancestors(use) if each.type in _CALLS), None)
    if call is None or not text_of(call.child_by_field_name("function")).endswith(text_of(use)) or not call.parent:
        return False
    return call.parent.type == "expression_statement" or re.match(r"(?:let )?_ = ", text_of(call.parent)) is not None


def _unchanged_places(work: ChangedSource) -> Iterator[str]:
    """Yield the source files and functions that the goal names, and that did not change."""
    text = " ".join(each for each in re.split(r"(?<=[.;!?])\s+|\n", work.goal) if not _ONLY_AN_EXAMPLE.search(each))
    changed = {edit.path for edit in work.edits if edit.changed or edit.changed_declarations()}
    for name in {*_FILE.findall(text), *map(str.lower, _ENTRY_POINT.findall(text))}:
        is_named = re.compile(rf"(^|/){re.escape(name)}(\.\w+|/main\.\w+)?$").search
        paths = (path for path in work.store.entries(work.result) if name in path and is_named(path))
        named = [path for path in paths if is_code(path) and not work.is_test(path)]
        yield from named[:1] if changed.isdisjoint(named) else ()
    if any(work.goal_names(each) for each in {each.now.short_name for each in work.functions} - _options_in(text)):
        return  # then the other functions that it names may be mere context
    names = set(_IDENTIFIER.findall(text)) - {text_of(node) for each in work.functions for node in each.now.own_nodes()}
    mentions = Mentions(work.store, work.result, names)
    yield from (f"{name}()" for name in re.findall(r"`(\w+)\(", text) if name in names and not mentions.of(name))
    sources = _sources(work, mentions, *names)
    yield from {f"{each.short_name}()" for source in sources for each in source.functions if each.short_name in names}


def unread_options(work: ChangedSource) -> Iterator[Sign]:
    """Yield each new option that the goal names, and that is declared but never read."""
    for option in sorted(_options_in(work.goal)):
        words = re.findall(r"[A-Z]?[a-z\d]+", option)
        camel = "".join(word.capitalize() for word in words)
        forms = {option, "_".join(words).lower(), camel, camel[:1].lower() + camel[1:]}
        sources = _sources(work, Mentions(work.store, work.result, forms), *forms)
        sources += (edit.now for edit in work.edits if edit.path not in {source.path for source in sources})
        found = [(source, node) for source in sources for node in _occurrences(source, forms)]
        is_new = not any(next(_occurrences(edit.before, forms), None) for edit in work.edits)
        if (
            found
            and is_new
            and not any(_reads(node, forms) or _READS_THEM_ALL.search(source.content) for source, node in found)
        ):
            source, node = found[0]
            yield Sign(_KIND, source.path, node.start_point.row + 1, f"the option `{option}` is never read", True)


def _options_in(goal: str) -> set[str]:
    return {flag or word for flag, word in _OPTION.findall(goal)}


def _occurrences(source: SourceFile, forms: set[str]) -> Iterator[Node]:
    leaves = (node for node in walk(source.root, source.is_test_item) if not node.child_count)
    return (node for node in leaves if text_of(node).lstrip("-") in forms)


def _reads(node: Node, forms: set[str]) -> bool:
    around = list(ancestors(node))
    for call in (each for each in around if each.type in _CALLS):
        if _DECLARES_AN_OPTION.search(text_of(call.child_by_field_name("function"))):
            targets = re.findall(r"&(?:\w+\.)*(\w+)|\baction=(?![\"']store)", text_of(call))
            return (call.parent is not None and call.parent.type == "decorator") or not forms.issuperset(targets)
    if "identifier" not in node.type:  # its spelling on the command line, which only sets a variable of its name
        branch = next((each for each in around if re.match("if_|elif_|match_arm|\\w+_case", each.type)), None)
        return branch is None or not any(re.search(rf"\b{form} = ", text_of(branch)) for form in forms)
    whole = around[0] if re.search("attribute|member_|selector_|field_expression", around[0].type) else node
    holder = whole.parent.parent if whole.parent and whole.parent.type == "expression_list" else whole.parent
    written = (
        (holder.child_by_field_name(field) for field in ("left", "name", "key", "field", "pattern")) if holder else ()
    )
    is_written = any(each and each.start_byte <= node.start_byte < each.end_byte for each in written)
    return not is_written or holder is None or bool(re.search("binary|boolean|function|method|comparison", holder.type))
