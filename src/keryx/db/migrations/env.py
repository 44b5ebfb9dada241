"""Alembic's entry point. `Store` hands it a connection."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
