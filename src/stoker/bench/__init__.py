"""Measures any OpenAI-compatible servers side by side."""
