"""Doubles, which TensorRT lacks: kept exact where possible, else rounded where float32 is shown to be enough."""
