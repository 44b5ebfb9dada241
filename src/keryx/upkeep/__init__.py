"""Keeping a home going: backups, retention and updates. All of it runs in the command's process, beside any hub."""

from keryx.upkeep._backup import back_up
from keryx.upkeep._prune import prune
from keryx.upkeep._restore import restore
from keryx.upkeep._scratch import clear_copies
from keryx.upkeep._update import apply_update, check_for_update

__all__ = ["apply_update", "back_up", "check_for_update", "clear_copies", "prune", "restore"]
