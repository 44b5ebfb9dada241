"""Snapshots of workspaces in a git store of Keryx's own, and copies made from them."""

from keryx.snapshots._apply import apply
from keryx.snapshots._capture import capture_base, capture_result, ignored_matching, with_files
from keryx.snapshots._copy import Copy, Placement
from keryx.snapshots._environment import changed_since, fingerprint, unreachable_installs
from keryx.snapshots._exchange import Exchange
from keryx.snapshots._folder_lock import folder_lock
from keryx.snapshots._git import GitError, ask_repository, split_paths
from keryx.snapshots._ignores import outer_rules
from keryx.snapshots._increment import MAX_INCREMENT_BYTES, read_increment, write_increment
from keryx.snapshots._lending import files_below, is_installed, with_environment, with_shared
from keryx.snapshots._lent_copies import shared_secrets, without_lent_files
from keryx.snapshots._merge import merge, version_of
from keryx.snapshots._replace import recover_replacement
from keryx.snapshots._repositories import disable_new_repositories, repositories_in
from keryx.snapshots._resolution import examine_resolution
from keryx.snapshots._revision import base_from_revision, has_commit
from keryx.snapshots._secrets import has_secret_path
from keryx.snapshots._store import EMPTY_TREE, SnapshotStore
from keryx.snapshots._sweep import unused_files

__all__ = [
    "EMPTY_TREE",
    "MAX_INCREMENT_BYTES",
    "Copy",
    "Exchange",
    "GitError",
    "Placement",
    "SnapshotStore",
    "apply",
    "ask_repository",
    "base_from_revision",
    "capture_base",
    "capture_result",
    "changed_since",
    "disable_new_repositories",
    "examine_resolution",
    "files_below",
    "fingerprint",
    "folder_lock",
    "has_commit",
    "has_secret_path",
    "ignored_matching",
    "is_installed",
    "merge",
    "outer_rules",
    "read_increment",
    "recover_replacement",
    "repositories_in",
    "shared_secrets",
    "split_paths",
    "unreachable_installs",
    "unused_files",
    "version_of",
    "with_environment",
    "with_files",
    "with_shared",
    "without_lent_files",
    "write_increment",
]
