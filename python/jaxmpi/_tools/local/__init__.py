"""Starts a job on this machine, for the command line and the pytest plugin."""
