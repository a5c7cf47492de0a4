"""The report: one HTML page, and its tables as files."""
