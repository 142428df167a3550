"""Loading from users' code in threads or processes, for `fit` and for `Dataset.map` alike."""
