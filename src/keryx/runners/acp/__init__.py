"""The Agent Client Protocol: its client, and any agent that speaks it as a runner."""
