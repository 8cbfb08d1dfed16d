"""Inputs and labels, read from files as people save them."""
