"""Forms that the parser reads wrongly."""
