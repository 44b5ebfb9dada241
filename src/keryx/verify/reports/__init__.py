"""Test-by-test results from a command as people type it."""
