"""Judging artifacts and patches."""
