"""Finding Chromium, and building the command that starts a child process with it."""

import importlib.util
import shutil
from pathlib import Path

from keryx.core.errors import Unavailable
from keryx.sandbox.browser.records import BrowserConfig
from keryx.sandbox.launch import Mount
from keryx.sandbox.toolchains import OwnPython, own_python

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")


def find_chromium(config: BrowserConfig) -> Path:
    if importlib.util.find_spec("playwright") is None:
        raise Unavailable("a browser needs Playwright: install Keryx with its `browser` extra")
    found = next(filter(None, map(shutil.which, [str(config.program)] if config.program else _NAMES)), None)
    if found is None:
        raise Unavailable(f"{config.program or 'Chromium'} is not installed; see `program` under [browser]")
    return Path(found).resolve()


def program(module: str, config: BrowserConfig, *words: str, isolated: bool) -> OwnPython:
    python, chromium = own_python(module, isolated=isolated), find_chromium(config)
    return OwnPython([*python.argv, str(chromium), *words], [*python.mounts, Mount.read(chromium.parent)])
