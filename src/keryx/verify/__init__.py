"""The verifier: from two snapshots and fixed criteria to a verdict and its receipt."""
