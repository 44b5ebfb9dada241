"""Hermes Satellite's tools, variables and database."""
