"""The database: tasks, actions, principals, tokens and the journal."""

from keryx.store._copy import copy_rows
from keryx.store._database import Store, is_full_disk
from keryx.store._dump import dump_sqlite, is_sound, load_dump
from keryx.store._fleet import Seen
from keryx.store._listing import Sieve
from keryx.store._principals import token_id
from keryx.store._transaction import Reader, Transaction

__all__ = [
    "Reader",
    "Seen",
    "Sieve",
    "Store",
    "Transaction",
    "copy_rows",
    "dump_sqlite",
    "is_full_disk",
    "is_sound",
    "load_dump",
    "token_id",
]
