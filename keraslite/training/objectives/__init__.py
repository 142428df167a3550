"""What `compile` describes: the loss, the metrics, and the outputs that they belong to."""
