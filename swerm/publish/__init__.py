"""Shards, the card, and the commit to the Hub."""
