"""The child process of the `browser` toolset: it answers each request on standard input with the page's state."""

import os
import sys

from keryx.sandbox.browser.page import cause, opened
from keryx.sandbox.browser.records import BrowserRequest, PageState


def main(chromium: str, *hosts: str) -> None:
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 2)  # nobody reads it, and a full pipe would stall the browser
    try:
        with opened(chromium, hosts) as window:
            for line in sys.stdin:
                print(window.answer(BrowserRequest.model_validate_json(line)).model_dump_json(), flush=True)
    except Exception as error:
        print(PageState(error=f"the browser stopped: {cause(error)}").model_dump_json(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
