"""Monte Carlo prediction and conformal calibration. `methods` has what a model offers."""
