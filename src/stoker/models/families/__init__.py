"""One short description for each family of architectures, over the layers that they share."""
