"""Reads each agent's log into one common shape, and exports that as ATIF."""
