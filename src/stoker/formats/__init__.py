"""Reading and writing files of tensors, with no engine imported."""
