"""What every package uses: records, errors, events, files, principals and the declaration of operations."""
