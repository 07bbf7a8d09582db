"""Scorers, calibration, metrics, reranking and the report."""
