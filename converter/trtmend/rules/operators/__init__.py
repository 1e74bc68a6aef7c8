"""Operators of the standard that TensorRT lacks, wholly or in some forms."""
