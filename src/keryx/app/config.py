"""Reading $KERYX_HOME/config.toml. Each feature declares its own keys, and `Config` joins them."""

import contextlib
from typing import TYPE_CHECKING

from pydantic import Field

from keryx.access.oauth_records import OAuthConfig
from keryx.compat.settings import CompatSettings
from keryx.core.documents import read_record, validate
from keryx.core.errors import InvalidInput
from keryx.core.home import Home
from keryx.core.records import Lines
from keryx.extras.settings import ExtrasSettings
from keryx.sandbox.plugin_records import stored_plugin

if TYPE_CHECKING:
    from keryx.db.store import Store


class Config(CompatSettings, ExtrasSettings):
    allowed_hosts: Lines = ()
    """More host names under which MCP clients reach the hub, or from whose web pages they may."""
    oauth: OAuthConfig = Field(default_factory=OAuthConfig)


def read_config(home: Home, without_plugin: str = "") -> Config:
    """Read config.toml, and add what the enabled plugins offer."""
    path = home.config_file
    config = read_record(Config, path) if path.exists() else validate(Config, {})
    for name in (each for each in home.plugin_names() if each != without_plugin):
        with contextlib.suppress(InvalidInput):  # `keryx plugin list` says why, and all else must go on
            config = config.with_plugin(plugin) if (plugin := stored_plugin(home, name)).enabled else config
    return config


def open_store(home: Home, url: str | None = None) -> "Store":
    """Open the configured database. `url` names another, or is empty for the home's SQLite file."""
    from keryx.db.store import Store  # SQLAlchemy is slow to load

    return Store(home, read_config(home), url)
