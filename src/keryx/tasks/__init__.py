"""Tasks: taking one in, admitting it, running and judging its attempts, and applying its result."""
