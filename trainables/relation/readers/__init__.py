"""Reads relation data: every format is converted to `Example`s."""
