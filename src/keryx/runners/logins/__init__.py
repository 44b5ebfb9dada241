"""Lending a user's model login, and the settings that a runner keeps, to a task."""
