"""Every page, with a day's work on it, held to axe-core's rules for labels, contrast and structure."""

import pytest

from tests.support import ROOT
from tests.support.browser import WIDTHS
from tests.support.machine import Machine
from tests.support.stage import Stage

AXE = ROOT / ".tools/node/node_modules/axe-core/axe.min.js"
_VIOLATIONS = """async () => {
    document.querySelectorAll("details").forEach((each) => (each.open = true));
    document.querySelectorAll("[data-on-demand] > a").forEach((each) => each.click());
    while (document.querySelector("[aria-busy=true]")) await new Promise(requestAnimationFrame);
    const { violations } = await axe.run({ preload: false, resultTypes: ["violations"] });
    const found = violations.flatMap((each) => each.nodes.map((node) => `${each.id}: ${node.html.slice(0, 120)}`));
    return document.documentElement.scrollWidth > innerWidth ? [...found, "wider than the window"] : found;
}"""


@pytest.mark.needs("hermes", "sandbox", "npm")
def test_every_page_can_be_read_and_used_in_light_and_dark_at_both_widths(page, tmp_path):
    stage, found = Stage(Machine(tmp_path)), {}
    try:
        stage.play()
        page.goto(stage.hub.json("open")["url"])
        for width, colour in (("desktop", "rgb(245, 246, 248)"), ("phone", "rgb(17, 19, 24)")):
            page.set_viewport_size(WIDTHS[width])
            for name, path in stage.pages.items():
                assert page.goto(stage.hub.address["url"] + path).status == (404 if name == "missing" else 200)
                assert page.evaluate("getComputedStyle(document.body).backgroundColor") == colour
                page.evaluate(AXE.read_text())
                found[width, name] = page.evaluate(_VIOLATIONS)
            page.get_by_label("Switch between light and dark").click()
    finally:
        stage.close()
    assert {where: violations for where, violations in found.items() if violations} == {}
