"""Reads the models in `rules/examples`.

A model's dimensions N and M have ranges. A comment `# flags: …` adds flags. `# no reference: …` says why nothing can
run the original, and `# stock builds: …` why a model that TensorRT builds is repaired all the same.
"""

import re
import shlex
from pathlib import Path

import onnx.parser

EXAMPLES = Path(__file__).parent / "rules" / "examples"
SPANS = {"N": (1, 3, 6), "M": (4, 9, 20)}


class Example:
    def __init__(self, rule_name, kind):
        text = (EXAMPLES / f"{rule_name}.{kind}.onnxtxt").read_text()
        self.model = onnx.parser.parse_model(text)
        self.remarks = dict(re.findall(r"^# ([\w ]+): (.*)", text, re.MULTILINE))
        sizes = {info.name: info.type.tensor_type.shape.dim for info in self.model.graph.input}
        named = sorted({dim.dim_param for shape in sizes.values() for dim in shape} & SPANS.keys())
        self.flags = [f"--dim={name}={':'.join(map(str, SPANS[name]))}" for name in named]
        self.flags += shlex.split(self.remarks.get("flags", ""))
        named = re.search(r"--backend tensorrt-(\d+)\.(\d+)", self.remarks.get("flags", ""))
        self.standard_version = named and (int(named[1]), int(named[2]))
        self.shapes = {
            name: {
                point: [SPANS[dim.dim_param][index] if dim.dim_param else dim.dim_value for dim in shape]
                for index, point in enumerate(("min", "opt", "max"))
            }
            for name, shape in sizes.items()
        }
