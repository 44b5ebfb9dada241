"""The opt-in toolsets: declaring, listing and calling their tools."""
