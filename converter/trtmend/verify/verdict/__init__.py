"""What counts as equal.

A candidate may differ only as far as the original's own rounding could. Where that hides a fault, look elsewhere, or
say that you could not see.
"""
