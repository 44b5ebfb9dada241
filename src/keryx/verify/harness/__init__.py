"""Separates the work from changes to the test harness, which decides what is run and what passes."""
