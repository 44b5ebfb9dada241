"""A satellite: this machine's runners, offered to a hub that it dials. It has no queue, database or signing key."""
