"""Experiments decide which trial runs next. They write nothing."""
