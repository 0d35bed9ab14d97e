"""Shepherd Model Gateway, set up for Stoker's replicas."""
