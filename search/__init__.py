"""Runs a search or a study: experiments, samplers, schedulers, the driver and its backends."""
