"""The graph's layout, the naming of buttons, and the diffs of unusual files."""

import html
import re

import pytest

from keryx.console.commands import with_buttons
from keryx.console.tasks.graph import graph_of
from keryx.tasks.records import Step
from tests.support.forms import visitor, words
from tests.support.machine import repository

ID = "3f9c01d2a7be"


def test_an_edge_that_skips_columns_passes_beside_their_nodes():
    needs = {"a": "", "b": "a", "c": "b", "d": "ac", "e": "bd"}
    graph = graph_of(
        [Step(id=name, kind="task", goal="", needs=tuple(each), runner="") for name, each in needs.items()]
    )
    lanes = [tuple(map(int, found)) for edge in graph.edges for found in re.findall(r"(\d+) (\d+)h", edge)]
    assert len(lanes) == 4 and len(graph.edges) == 4 + 6
    for x, y in lanes:
        assert 0 < y < graph.height
        assert not any(node.x == x and node.y <= y <= node.y + graph.node_height for node in graph.nodes)


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (f"To go on: keryx resume {ID}", f'To go on: <a href="/tasks/{ID}#controls">Resume</a>'),
        ("first run `keryx accept`, <b>", "first choose <strong>Accept</strong>, &lt;b&gt;"),
        ("`keryx recheck --approve` allows it", "<strong>Approve the changed tests</strong> allows it"),
        ("`keryx apply --force` takes it", "<code>keryx apply --force</code> takes it"),
        ('Add one with --check "COMMAND". `x --check`', "Add one in the field “Checks”. <code>x --check</code>"),
        ("or run `keryx init <b>`", "or run <code>keryx init &lt;b&gt;</code>"),
        ("or `keryx retry; rm -r ~`", "or <code>keryx retry; rm -r ~</code>"),
        ("error: use --branch or with --check", "error: use --branch or with --check"),
        ('Claim "I ran one with --check, and `keryx accept`": no.',
         "Claim &#34;I ran one with --check, and <code>keryx accept</code>&#34;: no."),
        (f'The agent asks: One.\nMay I run `keryx apply`?\nTo answer: keryx reply {ID} "..."',
         "The agent asks: One.\nMay I run <code>keryx apply</code>?\n"
         f'To answer: <a href="/tasks/{ID}#controls">Reply</a>'),
        ("To go on: keryx budget --project p --allow-unknown", "To go on: <strong>Set the budget</strong>"),
    ],
)  # fmt: skip
def test_a_command_is_named_by_its_button_if_it_has_one(message, shown):
    assert with_buttons(message) == shown


def test_unusual_files_show_what_changed(desk, tmp_path):
    key = "-----BEGIN PRIVATE KEY-----\n" + "A" * 64 + "\n%s\n-----END PRIVATE KEY-----\nafter\n"
    before = {
        "dos": "a\r\nb\r\n",
        "ends": "a\n",
        "mode": "a\n",
        "link": "a\n",
        "key": key % ("B" * 64),
        "dash": "-- a\n",
    }
    desk.declare(settings={"workspaces": [str(folder := repository(tmp_path / "files", before))]})
    edits = r"""sed -i s/b/c/ dos; printf 'a\r\n' > ends; chmod +x mode; ln -sf dos link
        sed -i 's/BBBB/CCCC/;s/after/later/' key
        echo '<img src=x>' > page.html; echo '++ b' > dash; printf '\0' > blob; : > empty; seq 1500 > long
        printf x > "$(printf '\377')" """
    task, http = desk.ended(desk.submit(edits, folder)), visitor(desk.hub, desk.first)
    listed = re.findall(
        r"<summary><code>(.*?)</code>.*?href=\"(.*?)\"", http.get(f"/tasks/{task['id']}/change").text, re.S
    )
    pages = {name: http.get(html.unescape(path)) for name, path in listed}
    shown = {name: words(page) for name, page in pages.items()}
    assert "@@ a b c" in shown["dos"] and "@@ a a \\r" in shown["ends"] and "-- a ++ b" in shown["dash"]
    assert "now an executable file" in shown["mode"] and re.search("symbolic link.* a .* dos", shown["link"])
    assert "after later" in shown["key"] and not re.search("AAAA|BBBB", shown["key"])
    assert "binary" in shown["blob"] and "It is empty" in shown["empty"] and "x No newline" in shown["?"]
    assert "<img src=x" not in pages["page.html"].text and '"keyword">img<' in pages["page.html"].text
    more = html.unescape(re.search(r'href="([^"]*)">Show more', pages["long"].text)[1])
    assert "998 999 Show more" in shown["long"] and re.search("0 1000 1001 .* 1500", words(http.get(more)))
    assert http.get(pages["dos"].url.copy_set_param("version", "other")).status_code == 409
