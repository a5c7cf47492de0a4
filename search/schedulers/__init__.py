"""Schedulers decide which trials continue, pause and are pruned. They import neither Ray nor torch."""
