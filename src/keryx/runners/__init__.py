"""Runners: what does an attempt."""
