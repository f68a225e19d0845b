"""Reads and writes HLO, the form in which XLA holds a program that it has split among devices."""
