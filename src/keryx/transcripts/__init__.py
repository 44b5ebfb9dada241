"""Readers that bring each agent's log into one shape, and its export as ATIF."""

from keryx.transcripts._hermes_call import hermes_call
from keryx.transcripts._tools import edit_targets

__all__ = ["edit_targets", "hermes_call"]
