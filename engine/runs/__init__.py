"""Whole data sets: reading inputs, spreading the work and keeping results."""
