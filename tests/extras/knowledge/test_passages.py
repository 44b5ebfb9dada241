from pathlib import Path

import pytest

from keryx.extras.knowledge.scan import MAX_CHARACTERS, links_of, passages_of
from tests.support import ROOT


@pytest.mark.parametrize(
    "text",
    [
        (ROOT / "docs/guides/gate.md").read_text(),
        (ROOT / "tests/conftest.py").read_text(),
        "word " * 900,
        "x" * 2_500,
        "\n\n",
    ],
    ids=["markdown", "code", "a long line", "a long word", "blank"],
)
def test_passages_hold_all_the_text_and_name_its_lines(text):
    lines = text.split("\n")
    passages = list(passages_of("a", lines, converted=False))
    assert "".join("".join(each.text for each in passages).split()) == "".join(text.split())
    for each in passages:
        assert len(each.text) <= MAX_CHARACTERS
        assert each.text.split()[0] in lines[each.line - 1] and each.text.split()[-1] in lines[each.last_line - 1]


def test_links_lead_to_files_and_entities_but_not_from_code():
    text = "[a](../a%20b.md#top) [web](https://example.org) [here](#x) [[Shop|our shop]] `[no](code.md)`"
    found = [(each.relation, each.object) for each in links_of(Path("/docs/sub/c.md"), text)]
    assert found == [("links_to", "/docs/a b.md"), ("mentions", "Shop")]
