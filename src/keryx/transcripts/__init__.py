"""Readers that bring each agent's log into one shape, and its export as ATIF."""
