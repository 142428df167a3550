"""Speed and memory beside PyTorch and Keras. Run `python -m benchmarks --help`."""
