"""Hermes Agent as a runner. Hermes is only ever run, never imported."""
