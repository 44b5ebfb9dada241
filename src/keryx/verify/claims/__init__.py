"""Reads an agent's report as assertions, and grades those by code. Readers see no evidence, and graders no grammar."""
