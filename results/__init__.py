"""The trial store, and its consumers: status, statistics, MLflow tracking, reports and exports."""
