"""Test-by-test results from a command as people type it."""

from keryx.verify.reports._collector import PROBES, Collector
from keryx.verify.reports._results import TestResults

__all__ = ["PROBES", "Collector", "TestResults"]
