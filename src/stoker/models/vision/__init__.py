"""What a model that reads images has beside its decoder: a tiler and a vision tower."""
