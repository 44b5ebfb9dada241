"""The `status` toolset: overviews of Hermes and of the hub."""
