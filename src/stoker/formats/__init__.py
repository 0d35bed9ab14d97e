"""Reading models' files, and writing our own. Only `llamacpp` imports an inference library."""
