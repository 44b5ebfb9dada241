"""Grades what an agent's report claims against its tool log and Keryx's own evidence, with no model."""
