"""The one set of rules that says which calls of an agent are put to the gate.

It imports only the standard library and `keryx.shell`, because Hermes's plugin runs a copy of both.
"""

from keryx.risks._rules import Place, Risk, Rules
from keryx.risks._scripts import terminal_commands

__all__ = ["Place", "Risk", "Rules", "terminal_commands"]
