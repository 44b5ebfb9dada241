"""Driving one browser that can reach only some hosts. This runs in the child process."""

import base64
import contextlib
from collections.abc import Iterator, Sequence
from urllib.parse import urljoin, urlsplit

from playwright.sync_api import BrowserContext, Error, Page, Request, Response, expect, sync_playwright

from keryx.sandbox.browser.records import BrowserRequest, BrowserStep, PageState

MAX_TEXT = 30_000
_MAX_HEIGHT = 8_000
_NO_PROXY = "ERR_PROXY_CONNECTION_FAILED"


def _host_restrictions(hosts: Sequence[str]) -> list[str]:
    """Return the Chromium flags that send every other host to a proxy whose name does not resolve.

    Chromium applies that to each connection. Playwright's routes would miss redirects, workers and sockets.
    """
    names = "".join(f", EXCLUDE {host.partition(':')[0]}" for host in hosts)
    return [
        "--proxy-server=http://blocked.invalid:1",
        f"--proxy-bypass-list=<-loopback>;{';'.join(hosts)}",
        f"--host-resolver-rules=MAP * ~NOTFOUND{names}",
        "--webrtc-ip-handling-policy=disable_non_proxied_udp",
        "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
        "--disable-quic",
    ]


@contextlib.contextmanager
def opened(chromium: str, hosts: Sequence[str]) -> Iterator["Window"]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_host_restrictions(hosts))
        yield Window(browser.new_context(accept_downloads=False))


class Window:
    def __init__(self, context: BrowserContext) -> None:
        self._context, self._blocked, self._status = context, dict[str, None](), dict[Page, int]()
        context.on("requestfailed", self._note_failure)
        context.on("response", self._note_response)

    @property
    def page(self) -> Page:
        """The newest tab."""
        return self._context.pages[-1] if self._context.pages else self._context.new_page()

    def answer(self, request: BrowserRequest) -> PageState:
        view = PageState()
        self._context.set_default_timeout(request.timeout_seconds * 1_000)
        try:
            for step in request.steps:
                self.take(step, request.timeout_seconds)
            if request.read:
                part = self.page.locator(request.read)
                view = PageState(text=part.inner_text()[:MAX_TEXT], outline=part.aria_snapshot()[:MAX_TEXT])
            if request.screenshot:
                view = view.changed(png=base64.b64encode(self.screenshot(full_page=request.full_page)).decode())
        except (Error, AssertionError, ValueError) as error:
            view = view.changed(error=cause(error))
        with contextlib.suppress(Error):  # it is between two documents
            view = view.changed(title=self.page.title()[:500])
        blocked, self._blocked = tuple(self._blocked)[:20], {}
        return view.changed(url=self.page.url[:2_000], status=self.status, blocked=blocked)

    def take(self, step: BrowserStep, seconds: float) -> None:
        page = self.page
        if step.goto:
            if urlsplit(url := urljoin(page.url, step.goto)).scheme not in ("http", "https"):
                raise ValueError("only http and https addresses can be opened")
            self._go_to(url)
        elif step.click:
            page.locator(step.click).click()
        elif step.into:
            page.locator(step.into).fill(step.type or "")
        elif step.press:
            page.keyboard.press(step.press)
        else:
            expect(page.locator("body")).to_contain_text(
                step.expect or "", use_inner_text=True, timeout=seconds * 1_000
            )

    @property
    def status(self) -> int | None:
        return self._status.get(self.page) if self.page.url.startswith("http") else None

    def screenshot(self, *, full_page: bool) -> bytes:
        return self.page.screenshot(full_page=full_page, clip={"x": 0, "y": 0, "width": 1_280, "height": _MAX_HEIGHT})

    def _go_to(self, url: str) -> None:
        try:
            self.page.goto(url)
        except Error as error:
            if "net::" in error.message and "ERR_ABORTED" not in error.message:
                with contextlib.suppress(Error):  # Chromium's error page would interrupt the next navigation
                    self.page.wait_for_url("chrome-error://**", timeout=2_000)
            raise

    def _note_failure(self, request: Request) -> None:
        if _NO_PROXY in (request.failure or ""):
            self._blocked[urlsplit(request.url).netloc.rpartition("@")[2][:300]] = None

    def _note_response(self, response: Response) -> None:
        with contextlib.suppress(Error):  # a worker's request has no frame
            if response.request.is_navigation_request() and response.frame.parent_frame is None:
                self._status[response.frame.page] = response.status


def cause(error: Exception) -> str:
    text = str(error).strip()
    return "that host, or one that it redirects to, is not allowed" if _NO_PROXY in text else text[:1_500]
