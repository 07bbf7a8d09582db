"""Finds the files of an import, and reads those that stand beside the logs: results, predictions and trials."""
