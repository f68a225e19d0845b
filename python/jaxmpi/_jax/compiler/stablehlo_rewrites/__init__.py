"""Edits of a program before XLA gets it. `programs/building.py` applies them."""
