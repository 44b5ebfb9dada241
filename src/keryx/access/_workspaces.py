"""Which folders a principal may hand to an agent."""

import os
from collections.abc import Sequence
from pathlib import Path

from keryx.model.errors import Forbidden, InvalidInput
from keryx.model.home import Home
from keryx.model.principal import Principal


def allowed_workspace(given: str, principal: Principal, roots: Sequence[Path], home: Home) -> Path:
    """The folder with its links resolved."""
    if not given.startswith("/"):
        raise InvalidInput(f"`workspace` must be an absolute path, not {given[:200]!r}")
    folder = Path(os.path.realpath(given))
    # Before looking at the folder, so that a caller learns nothing about what lies outside.
    if not principal.local and not any(folder.is_relative_to(root.resolve()) for root in roots):
        allowed = f"only under {', '.join(map(str, roots))}" if roots else "in no folder yet"
        raise Forbidden(f"this token may work {allowed}; see `workspaces` in the hub's config.toml")
    home.check_workspace(folder)
    return folder
