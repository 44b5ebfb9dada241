"""Replay a repository's last commits through `keryx verify`, beside plain runs of the same check."""
