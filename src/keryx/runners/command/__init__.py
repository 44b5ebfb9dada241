"""Any program as a runner."""
