"""The hub as a whole: its config, wiring, serving and upkeep, and the clients that connect to it."""
