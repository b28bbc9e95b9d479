"""Injecting bugs with no model."""
