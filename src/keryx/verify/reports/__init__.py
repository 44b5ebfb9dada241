"""Test-by-test results from a command as people type it."""

from keryx.verify.reports._collector import PROBES, Collector
from keryx.verify.reports._results import TestResults
from keryx.verify.reports._selection import Selection

__all__ = ["PROBES", "Collector", "Selection", "TestResults"]
