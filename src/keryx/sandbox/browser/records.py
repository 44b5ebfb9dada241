"""The browser's settings, and the steps that it takes."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from keryx.core.records import ONE_OR_MANY, AbsolutePath, Line, Record

Hosts = Annotated[
    tuple[Annotated[str, Field(pattern=r"^(\*\.)?[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?(:\d{1,5})?$")], ...],
    Field(max_length=200),
    ONE_OR_MANY,
]


class BrowserConfig(Record):
    allowed_hosts: Hosts = ()
    """All that the toolset `browser` may reach, as `example.org`, `*.example.org` or `localhost:3000`. None is off."""
    projects: Annotated[tuple[Line, ...], ONE_OR_MANY] | None = None
    """The projects that may use that toolset. The default is all."""
    program: AbsolutePath | None = None
    """Chromium or Chrome, for the toolset and for checks. The default is found on PATH."""


class BrowserStep(Record):
    """One thing to do. Elements are named by Playwright's selectors, such as `text=Save`, `#name` or `role=button`."""

    goto: Line | None = None
    """An address, which may be relative."""
    click: Line | None = None
    type: str | None = Field(None, max_length=100_000)
    """Text that takes the place of what the field `into` holds."""
    into: Line | None = None
    press: Line | None = None
    """A key, such as `Enter`."""
    expect: Line | None = None
    """Text that must show before the next step."""

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if [self.goto, self.click, self.type, self.press, self.expect].count(None) != 4:
            raise ValueError("a step has exactly one of `goto`, `click`, `type`, `press` and `expect`")
        if (self.type is None) != (self.into is None):
            raise ValueError("`type` and `into` go together")
        return self

    def __str__(self) -> str:
        return " ".join(f"{name} {value!r}" for name, value in self if value is not None)


class BrowserRequest(Record):
    """One request to the browser's process, sent as a line of JSON."""

    steps: tuple[BrowserStep, ...] = ()
    read: Line | None = None
    screenshot: bool = False
    full_page: bool = False
    timeout_seconds: float = 15


class PageState(Record):
    """The answer to a request. It all comes from the page, so it is untrusted."""

    url: str = ""
    title: str = ""
    status: int | None = None
    """The HTTP status of the document that is shown."""
    blocked: tuple[str, ...] = ()
    """The hosts that the page tried since the last answer, and that are not allowed."""
    error: str | None = None
    text: str | None = None
    outline: str | None = None
    """Roles and names, from which selectors such as `role=button[name="Save"]` can be made."""
    png: str | None = None
    """In base64."""
