"""Gives each rank its GPUs, without starting a GPU runtime."""
