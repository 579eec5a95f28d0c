"""The default reward model and propensity model."""
