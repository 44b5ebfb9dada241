"""Grades what an agent's report claims against its tool log and Keryx's own evidence, with no model."""

from keryx.shell import commands_in
from keryx.verify.claims._audit import audit, steps_passed_over
from keryx.verify.claims._facts import Facts, Rerun

__all__ = ["Facts", "Rerun", "audit", "commands_in", "steps_passed_over"]
