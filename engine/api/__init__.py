"""The functions that `clearance` exports, one module for each question."""
