import re
import subprocess

import pytest

from tests.support import ROOT
from tests.support.machine import KERYX


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(errors="replace"), re.MULTILINE)
    return {"", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*/*.md"))], ids=lambda page: page.name
)
def test_every_link_leads_to_a_page_and_a_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [(file, anchor) for file, anchor in links if anchor not in anchors(page.parent / (file or page.name))] == []


def test_the_readme_lists_every_page():
    listed = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*/*.md") if f"({page.relative_to(ROOT)})" not in listed] == []


def test_the_tutorials_commands_do_what_it_says(machine):
    fixer = {"kind": "command", "argv": ["sed", "-i", "s|- percent|* (100 - percent) / 100|", "prices.py"]}
    machine.configure(default_runner="fixer", runners={"fixer": fixer})
    steps = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/start/tutorial.md").read_text(), re.DOTALL))
    script = f'keryx() {{ {KERYX} "$@"; }}\n' + steps.replace(
        " ID\n", " $(keryx tasks --json | grep -oEm1 '[0-9a-f]{12}')\n"
    )
    who = {f"GIT_{role}_{key}": "t@example.org" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=machine.root, env=machine.env | who, capture_output=True, text=True
    )
    assert done.returncode == 3, done.stderr
    assert re.findall(r"(?m)^(verified|unproven|1 passed)", done.stdout) == ["verified", "1 passed", "unproven"]
    assert "== 50" in done.stdout.rpartition("1 passed in")[2]
