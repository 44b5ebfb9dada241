"""Each failing test's own output."""

import re
from collections import defaultdict

from keryx.core.records import shorten
from keryx.verify.reports.results import MAX_FAILURE_CHARACTERS, MAX_FAILURES, TestResults

_COLOURS = re.compile(r"(?:\x1b|#x1B)\[[0-9;]{0,30}m")  # pytest spells out the escape in its XML


def short_name(test: str) -> str:
    """Return a test's own name, as its source has it: without its file, class, parameters and subtests."""
    name = re.split("::| > ", re.sub(r"\[.*\]$|\(\w*\)$| \(\d+\)$", "", test))[-1]
    is_title_or_file = " " in name or ("/" in name and "::" not in test)
    return name if is_title_or_file else name.partition("/")[0].rpartition(".")[2]


def failure_texts(results: TestResults, output: str) -> dict[str, str]:
    """Map each failing test to what its report says, or else to the longest part of the output that is about it."""
    failing = sorted(results.failing)[:MAX_FAILURES]
    unreported = {short_name(each) for each in failing if each not in results.failures}
    parts = _parts(output, unreported, set(map(short_name, results.outcomes))) if unreported else {}
    texts = {each: results.failures.get(each) or parts.get(short_name(each), "") for each in failing}
    return {name: shorten(_COLOURS.sub("", text), MAX_FAILURE_CHARACTERS) for name, text in texts.items() if text}


def _parts(output: str, wanted: set[str], names: set[str]) -> dict[str, str]:
    """Split the output at each line that names another test than the last."""
    titles = sorted((each for each in wanted if not each.isidentifier() and each), key=len, reverse=True)
    parts, about = defaultdict[str, list[list[str]]](list), ""
    for line in output.splitlines():
        named = next((each for each in titles if each in line), None)
        named = named or next((word for word in re.findall(r"\w+", line) if word in names), about)
        if named != about or not parts:
            parts[about := named].append([])
        parts[about][-1].append(line)
    return {name: "\n".join(sorted(parts[name], key=len)[-1]).strip() for name in wanted if name in parts}
