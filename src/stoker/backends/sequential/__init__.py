"""A back end for any model that keeps one state object for each sequence."""
