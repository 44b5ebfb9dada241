"""What the hub knows of plugins without running their code."""
