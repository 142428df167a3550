"""Layers that turn raw text, categories, numbers and images into model inputs."""
