"""Telling others of events: webhooks, notifications and callbacks."""
