"""Keryx hands work to coding agents and answers "is it done?" from its own evidence.

The supported interfaces are the command line, MCP and HTTP. The packages here are internal.
"""

__version__ = "0.1.0"
