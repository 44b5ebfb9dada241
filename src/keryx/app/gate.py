"""Building the gate with the built-in actions of every package."""

from keryx.actions.gate import Gate
from keryx.app.config import Config
from keryx.compat.hitly.approvals import DECLARATION
from keryx.core.home import Home
from keryx.extras.declarations import extra_declarations
from keryx.sandbox.sandbox import Sandbox


def build_gate(home: Home, config: Config, sandbox: Sandbox) -> Gate:
    return Gate(home, config, sandbox, [DECLARATION, *extra_declarations(config)])
