"""Input code that all tasks share: reads records from files, Hugging Face data sets and Python objects."""
