"""Translations of a bounded graph into a solver-neutral program."""
