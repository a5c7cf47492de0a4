"""Samplers suggest the next configuration to train. They import neither Ray nor torch."""
