"""Each kind of layer: how its weights are converted, and its operations in a program."""
