"""Makes, loads and judges the models that trtmend is tested on. It is not part of the wheel."""
