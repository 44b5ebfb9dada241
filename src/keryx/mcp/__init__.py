"""The MCP interface, over Streamable HTTP in the hub and over stdio in front of one."""
