"""Child processes with a clean environment and limits, in bubblewrap where there is one."""
