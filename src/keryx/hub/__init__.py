"""The hub: the handlers of operations, and the durable work behind them."""

from keryx.hub._hub import Hub

__all__ = ["Hub"]
