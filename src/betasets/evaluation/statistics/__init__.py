"""The intervals and tests that metrics, drift checks and comparisons share."""
