"""Finding the line of a key in a file that has been read, for an error about that key."""

import contextlib
import re
from collections.abc import Sequence


def line_of(content: bytes, suffix: str, keys: Sequence[str]) -> int | None:
    """Of the last of `keys` that the file has. A number stands for a position in a list."""
    import yaml  # slow to load

    with contextlib.suppress(ValueError, yaml.YAMLError):
        text = content.decode("utf-8-sig")
        if suffix.lower() == ".toml":
            return _in_toml(text.split("\n"), keys)
        node, line = yaml.compose(text.replace("\t", " "), yaml.BaseLoader), None  # JSON is YAML, but for its tabs
        for key in keys:
            if isinstance(node, yaml.MappingNode) and (
                pair := next((p for p in node.value if p[0].value == key), None)
            ):
                node, line = pair[1], pair[0].start_mark.line + 1
            elif isinstance(node, yaml.SequenceNode) and key.isdigit() and int(key) < len(node.value):
                node = node.value[int(key)]
                line = node.start_mark.line + 1
        return line
    return None


def _in_toml(lines: Sequence[str], keys: Sequence[str]) -> int | None:
    """tomllib keeps no positions, so this follows headers and assignments."""
    table: list[str] = []
    counts: dict[tuple[str, ...], int] = {}
    best, depth = None, 0
    for number, line in enumerate(lines, 1):
        path = []
        if header := re.match(r"\s*\[(\[?)\s*([\w.-]+)\s*\]", line):
            table = []
            for name in header[2].split("."):
                table += [str(counts[tuple(table)]), name] if tuple(table) in counts else [name]
            if header[1]:
                counts[tuple(table)] = counts.get(tuple(table), -1) + 1
                table.append(str(counts[tuple(table)]))
            path = table
        elif assignment := re.match(r"\s*([\w.-]+)\s*=", line):
            path = table + assignment[1].split(".")
        if len(path) > depth and path == list(keys[: len(path)]):
            best, depth = number, len(path)
    return best
