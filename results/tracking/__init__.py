"""MLflow tracking: a copy of the trial store that can be rebuilt from it, and its UI server."""
