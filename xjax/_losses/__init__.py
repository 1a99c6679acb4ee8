"""Pairing predictions with targets, weighting them, and summing the scores."""
