"""Recording what `predict` computes as a program, which an exporter in `backends/` writes."""
