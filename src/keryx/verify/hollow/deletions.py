"""Code that a change deletes, and that something still uses."""

import posixpath
import re
from collections.abc import Iterator

from tree_sitter import Node

from keryx.verify.hollow.change import ChangedSource, Sign
from keryx.verify.syntax.edit import SourceEdit
from keryx.verify.syntax.mentions import Mentions
from keryx.verify.syntax.nodes import text_of, walk
from keryx.verify.syntax.source import SourceFile, language_of, parse

_MAX_NAMES = 200


def still_used(work: ChangedSource) -> Iterator[Sign]:
    gone = [(edit, name) for edit in work.edits for name in sorted(_gone_from(edit))][:_MAX_NAMES]
    mentions = Mentions(work.store, work.result, {name.rpartition(".")[2] for _, name in gone})
    for edit, name in gone:
        owner, _, short = name.rpartition(".")
        paths = [path for path in sorted(mentions.of(short)) if language_of(path) == edit.now.language]
        sources = [parse(path, mentions.contents[path]) for path in paths if not work.is_test(path)]
        is_defined = any(short in _defined_in(source) for source in sources if owner or _is_beside(source, edit))
        module = _module_of(edit.path)
        if any(
            _module_of(source.path) == module and not _is_beside(source, edit) and short in _defined_in(source)
            for source in sources
        ):
            continue  # a module of that name has it still, and may be the one that is imported
        has_moved = any(other is not edit and short in _defined_at_the_top(other.now) for other in work.edits)
        updated = {other.path for other in work.edits if has_moved and other is not edit}
        for source in (each for each in sources if not is_defined and each.path not in updated):
            if use := next(_uses(source, edit, short, is_method=bool(owner)), None):
                what = f"still uses {name}, which the change deletes from {edit.path}"
                yield Sign("deleted_but_used", source.path, use.start_point.row + 1, what, True, is_damage=True)


def _gone_from(edit: SourceEdit) -> set[str]:
    names = {
        each.name for each in edit.removed if not each.is_callback and "function" not in getattr(each.owner, "type", "")
    }
    names |= {
        old.name for old, new in edit.changed_declarations() if old and not new and not old.scope and not old.passes_on
    }
    names = {re.sub(r"^(module\.)?exports\.", "", name) for name in names}
    # It may now come from elsewhere, under the same name.
    is_open = re.search(
        rb"import \*|export \*|use .*::\*|def __getattr__|\.\.\.require|Object\.assign", edit.now.content
    )
    return set() if is_open else {name for name in names if name.rpartition(".")[2].isidentifier()} - {"_"}


def _module_of(path: str) -> str:
    stem = posixpath.basename(path).partition(".")[0]
    is_index = stem in ("__init__", "index", "mod", "lib") or path.endswith(".go")
    return posixpath.basename(posixpath.dirname(path)) if is_index else stem


def _defined_at_the_top(source: SourceFile) -> set[str]:
    return {each.short_name for each in source.functions} | {each.name for each in source.declarations}


def _is_beside(source: SourceFile, edit: SourceEdit) -> bool:
    """Whether it shares the edited file's names: the same file or, in Go, the same folder."""
    same_folder = posixpath.dirname(source.path) == posixpath.dirname(edit.path)
    return source.path == edit.path or (source.language == "go" and same_folder)


def _defined_in(source: SourceFile) -> set[str]:
    """Return every name that a file binds, in any scope."""
    names = {each.short_name for each in source.functions}
    for node in walk(source.root):
        if "identifier" in node.type and (parent := node.parent):
            is_part = parent.type in ("attribute", "member_expression", "expression_list")
            holder = parent.parent if is_part and parent.parent else parent
            target = holder.child_by_field_name("left") or holder.child_by_field_name("name")
            is_bound = target in (node, parent) and not holder.type.startswith(
                ("binary", "keyword", "scoped", "export")
            )
            if is_bound or re.search("import|param|pattern|use_|dotted_name|^pair$", parent.type):
                names.add(text_of(node))
    return names


def _uses(source: SourceFile, edit: SourceEdit, name: str, *, is_method: bool) -> Iterator[Node]:
    module = re.escape(_module_of(edit.path)) or r"\.+/?"
    quoted = rf"""(?:from |require\()["'][./\w-]*\b{module}(?:\.\w+)?["']"""
    imports = rf"^from [\w.]*\b{module} import|^(?:pub )?use .*\b{module}::|{quoted}"
    aliases = re.findall(rf"(\w+) (?:= )?{quoted}|import [\w.]*\b{module} as (\w+)", text_of(source.root))
    qualifier = "|".join([module, *(first or second for first, second in aliases)])
    for node in walk(source.root):
        if "identifier" not in node.type or text_of(node) != name or (parent := node.parent) is None:
            continue
        statement = parent
        while statement.parent and not statement.type.endswith(("statement", "declaration")):
            statement = statement.parent
        is_member = text_of(node.prev_sibling) in (".", "?.", "::")
        if is_method:
            is_used = source.path == edit.path and text_of(parent) in (f"self.{name}", f"this.{name}")
            is_used = is_used and not re.search(rb"class \w+(\((?!object\))| extends)", source.content)
        elif _is_beside(source, edit):
            is_used = node.type != "property_identifier" and not is_member
            is_used = is_used and parent.type != "keyword_argument"
        else:
            is_used = bool(
                re.search(imports, text_of(statement))
                or re.search(rf"\b(?:{qualifier})(?:\.|::){name}$", text_of(parent))
            )
        if is_used:
            yield node
