"""What the tests, the demo and the benchmarks share."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
"""The repository."""
