"""hermes-gpt's four documents, and its tools for work contracts."""
