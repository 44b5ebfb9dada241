"""The parts that a user opts into: toolsets, knowledge, the browser, the desktop and plugins."""
