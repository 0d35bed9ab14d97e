"""Batches and background responses: work that is stored first, and run when there is time."""
