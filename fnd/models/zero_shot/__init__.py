"""Pretrained models that classify without training."""
