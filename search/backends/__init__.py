"""Backends run the jobs of the driver: on Ray Tune, or simulated from recorded curves."""
