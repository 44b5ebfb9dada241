"""`keryx serve`: the hub behind its doors."""

from keryx.server._serve import serve

__all__ = ["serve"]
