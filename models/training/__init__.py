"""Training small classifiers with the published defences.

`recipes` and `architecture` import nothing heavy. The other modules need PyTorch, which nothing else uses.
"""
