"""An importer for Keras 2's files, and for the `.h5` files that Keras 3 writes in their layout.

It rewrites a config as Keras 3 would spell it, with the meaning that it had when written, and
refuses by name what has no such spelling.
"""
