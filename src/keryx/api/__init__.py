"""The HTTP interface: the REST API under `/v1`, event streams, metrics and OAuth."""
