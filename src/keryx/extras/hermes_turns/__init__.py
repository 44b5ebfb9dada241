"""Tools that have Hermes take one turn: search, vision, finance, and messages to a session."""
