"""The C sources of the kernels, and how to compile them."""
