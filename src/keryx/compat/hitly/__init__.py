"""HITL_y's approval routes, for its `hermes` and `http` origins."""
