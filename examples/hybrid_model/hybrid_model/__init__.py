"""A small hybrid of Mamba, attention and mixture-of-experts layers."""
