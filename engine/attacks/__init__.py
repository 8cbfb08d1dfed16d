"""Searches for a witness that prove nothing when they fail."""
