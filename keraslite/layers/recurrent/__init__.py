"""Embeddings, masking and recurrent layers."""
