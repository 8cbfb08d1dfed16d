"""Certificates: what a search records, and the checker that reads it."""
