"""Forms that TensorRT's parser accepts and reads wrongly. scripts/misread_sweep.py looks for more."""

from trtmend.legality.misread import arithmetic, attributes, operands, plugins, recurrent, windows
from trtmend.legality.misread.forms import problems

__all__ = ["arithmetic", "attributes", "operands", "plugins", "problems", "recurrent", "windows"]
