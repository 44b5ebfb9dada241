"""Proof: something that Keryx ran fails without the work and passes with it."""

from keryx.verify.proof._proof import HIDDEN, Proved, prove
from keryx.verify.proof._trials import Checks

__all__ = ["HIDDEN", "Checks", "Proved", "prove"]
