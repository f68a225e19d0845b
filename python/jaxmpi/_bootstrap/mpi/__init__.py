"""Finds, loads and starts the MPI library that belongs to the launcher."""
