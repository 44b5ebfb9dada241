"""Installing, enabling and removing plugins, and handing events to their handlers."""
