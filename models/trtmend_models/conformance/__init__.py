"""One tiny model for each fact in `trtmend.targets`, which says whether an installed TensorRT agrees."""

from trtmend_models.conformance.probes import load_probes
from trtmend_models.conformance.trying import Verdict, verdict_on

__all__ = ["Verdict", "load_probes", "verdict_on"]
