"""A sandbox's own network: the internet and listed destinations, but not the host or its private networks."""
