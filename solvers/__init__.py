"""The solver-neutral program, its file formats and the back ends. Knows nothing of networks."""
