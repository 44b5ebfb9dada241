"""An X display: looking at it, and giving it input."""
