"""Read-only operations that lay tasks out for a person: the inbox, costs, events and explanations."""
