"""The check belongs to the asker: which changes decide what is run, or what counts as passing."""
