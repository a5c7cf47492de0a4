"""The relation task: a soft-kNN retriever and Flan-T5, trained together."""
