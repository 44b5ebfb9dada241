"""The console after a day's work, with no API key. With a folder as its argument, it saves a picture of each page."""

import itertools
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.support.browser import WIDTHS, chromium
from tests.support.machine import Machine
from tests.support.stage import Stage


def photograph(stage: Stage, folder: Path) -> None:
    with chromium() as browser:
        page = browser.new_page()
        page.goto(stage.hub.json("open")["url"])
        for (width, size), scheme in itertools.product(WIDTHS.items(), ("light", "dark")):
            page.emulate_media(color_scheme=scheme)
            for name, path in stage.pages.items():
                page.set_viewport_size(size)
                page.goto(stage.hub.address["url"] + path)
                # A diff is loaded once it is in view.
                page.set_viewport_size(size | {"height": page.evaluate("document.documentElement.scrollHeight")})
                expect(page.locator("details[open] > [data-on-demand]")).to_have_count(0)
                page.screenshot(path=folder / f"{width}-{scheme}-{name}.png", full_page=True)


def main() -> None:
    print("Real Hermes Agent, on a SCRIPTED model, is doing a few tasks. That takes about half a minute.", flush=True)
    with tempfile.TemporaryDirectory(prefix="keryx-") as folder:
        stage = Stage(Machine(Path(folder).resolve()))
        try:
            stage.play()
            if sys.argv[1:]:
                photograph(stage, Path(sys.argv[1]))
            else:
                input(f"Open {stage.hub.json('open')['url']}\nPress Enter to end the demo.")
        finally:
            stage.close()


main()
