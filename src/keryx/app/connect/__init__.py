"""Adding Keryx to the config of an MCP client."""
