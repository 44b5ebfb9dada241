"""The toolset `browser`, and the browsers that it keeps open."""
