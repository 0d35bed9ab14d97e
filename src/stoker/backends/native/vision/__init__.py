"""A vision tower on the kernels, and what its embeddings change in a decoder's step."""
