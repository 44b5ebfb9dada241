"""Reading the result of each test from an unchanged test command."""
