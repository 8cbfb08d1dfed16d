"""Rigorous bounds on the values in a graph."""
