"""What standard TensorRT refuses or misreads, by version, read from its parser's source and never run.

It shares no code with trtmend, so that it can judge trtmend's output. The parser's source is public up to 10.10. A
condition that holds there is taken to hold still, unless NVIDIA's changelog or headers lift it. Networks are taken to
be strongly typed, and models to be valid.
"""

from trtmend_models.standard_parser.faults import FORMS, Fault, faults
from trtmend_models.standard_parser.form import Effect, Form, Version

__all__ = ["FORMS", "Effect", "Fault", "Form", "Version", "faults"]
