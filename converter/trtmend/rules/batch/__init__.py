"""Gives a model that was traced with one batch size a batch that varies."""
