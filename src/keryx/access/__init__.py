"""Credentials, and where a principal may work."""
