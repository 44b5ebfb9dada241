"""The pages on which a person starts, reviews and lands a task."""
