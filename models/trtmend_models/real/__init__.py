"""Downloads, exports and derives the models that `models/real` describes."""
