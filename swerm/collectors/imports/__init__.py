"""Imports other people's runs: finds their files, reads them, and joins their verdicts."""
