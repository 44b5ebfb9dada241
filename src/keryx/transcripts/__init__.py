"""Readers that bring each agent's log into one shape, and its export as ATIF."""

from keryx.transcripts._atif import to_atif
from keryx.transcripts._hermes_call import hermes_call
from keryx.transcripts._read import read_transcript
from keryx.transcripts._tools import edit_targets

__all__ = ["edit_targets", "hermes_call", "read_transcript", "to_atif"]
