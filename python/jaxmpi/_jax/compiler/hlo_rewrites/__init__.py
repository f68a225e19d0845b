"""Edits of a program that XLA has split among devices. `compiler/rewrite.py` applies them."""
