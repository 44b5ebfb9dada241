"""The web console. Pages are rendered on the server, and every form works without a script."""
