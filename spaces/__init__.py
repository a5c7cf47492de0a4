"""Search spaces: setting declarations, ranges, the space file loader and presets."""
