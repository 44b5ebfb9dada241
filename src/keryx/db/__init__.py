"""The database, the journal, stored content and durable workflows. Each feature keeps its own queries."""
