"""The one trainer, for every backend."""
