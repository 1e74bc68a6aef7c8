"""--pad-outputs: tensors whose size follows data are computed at their greatest size, with no wait."""
