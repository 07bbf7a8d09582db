"""Metrics, intervals, calibration, score tables and the report."""
