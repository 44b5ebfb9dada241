"""The `[notify]` and `[webhooks]` of config.toml."""

from typing import Annotated

from pydantic import Field

from keryx.core.records import ONE_OR_MANY, Line, Lines, Name, Record, Url


class _Subscriber(Record):
    projects: Lines | None = None
    """Whose events it gets. The default is all."""


class WebhookConfig(_Subscriber):
    url: Url
    secret: Line
    """`whsec_` and at least 24 bytes in base64, or `${NAME}` for a variable of the hub."""
    events: Lines = ("action.*", "task.finished", "task.failed", "task.waiting", "task.landed", "landing.stopped")
    """Globs of event kinds."""


class NotifyConfig(_Subscriber):
    urls: Annotated[tuple[Line, ...], ONE_OR_MANY] = ()
    """Apprise URLs. `${NAME}` is taken from the hub's environment."""
    events: Lines = (
        "action.waiting", "action.reminder", "action.expired", "action.unknown", "task.waiting", "landing.stopped",
    )  # fmt: skip
    """Globs of event kinds. A result that awaits acceptance, and work that is given up on, are always announced."""


class NotifySettings(Record):
    public_url: Url | None = None
    """Where people and clients reach the hub, if not at its own address. Links are made from it."""
    callback_urls: Annotated[tuple[Url, ...], ONE_OR_MANY] = ()
    """The only addresses that a caller may ask to be called back at, with all below them. A port may be `*`."""
    notify: NotifyConfig = Field(default_factory=NotifyConfig)
    webhooks: dict[Name, WebhookConfig] = {}
