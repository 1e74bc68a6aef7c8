"""Sizes computed from data."""
