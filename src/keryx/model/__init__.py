"""Typed records, state rules and protocols. Import each from the module of its subject."""
