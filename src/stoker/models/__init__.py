"""What a model is, for any back end: its architecture, its tensors and its rotary angles."""
