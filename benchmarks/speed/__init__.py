"""Our speed against two baselines, side by side. See docs/performance.md."""
