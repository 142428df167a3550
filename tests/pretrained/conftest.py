# These two import the libraries that made the checkpoints, which the tests do without.
collect_ignore = ["make_checkpoints.py", "oracles.py"]
