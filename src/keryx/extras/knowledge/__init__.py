"""Knowledge: a project's documents and memory, and the search of both. Models and parsers load at their first use."""
