"""Reading models' files, and writing our own, with no engine imported."""
