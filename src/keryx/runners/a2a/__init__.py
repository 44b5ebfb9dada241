"""An A2A peer as a runner."""
