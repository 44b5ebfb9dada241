"""Satellites: other machines that run attempts for a hub, each under a lease."""
