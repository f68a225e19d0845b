"""Cores, quotas and thread pools."""
