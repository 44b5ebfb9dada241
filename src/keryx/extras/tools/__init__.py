"""What every opt-in toolset builds on: declaring a tool, and the context that it runs in."""
