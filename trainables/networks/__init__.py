"""Pretrained networks: loading, adapters, and forward passes without padding."""
