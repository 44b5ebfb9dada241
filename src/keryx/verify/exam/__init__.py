"""Exams: tests that an examiner writes from the goal alone, and that the worker never sees."""
