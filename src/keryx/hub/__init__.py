"""The hub: the handlers of operations, and the durable work behind them."""

from keryx.hub._engine import forget_workflows
from keryx.hub._hub import Hub
from keryx.hub._kit import SCRATCH_PREFIX
from keryx.hub._moving import move_to_postgres
from keryx.hub._recovery import owner_of

__all__ = ["SCRATCH_PREFIX", "Hub", "forget_workflows", "move_to_postgres", "owner_of"]
