"""How TensorRT spells the plan of an engine. None of it is documented: a test pins it to the installed TensorRT-RTX.

At DETAILED profiling verbosity the builder logs the plan, also with no GPU, as the engine inspector's ONELINE.
"""

from __future__ import annotations

import re

PLAN_START, TOTAL_START = "Layers:", "Total "  # of the builder's messages

STEP = re.compile(r"^Name: (.*?), LayerType: (\w+), Inputs: (.*)$", re.MULTILINE)
TENSOR = re.compile(r"\{ Name: (.*?), (?:Location: \w+, )?Dimensions: \[([-\d,]*)\].*?Datatype: (\w+)")
OUTPUTS = ", Outputs: ["
JUMP_TARGET = re.compile(r"JumpTarget\w*: (.*?), ")  # a loop is a jump to a step before it
NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\[ONNX Layer|\s*$)")
UNNAMED = "node_of_"  # before the first output of a node with no name
TOTAL = re.compile(r"^Total (Activation|Weights) Memory: (\d+)", re.MULTILINE)

WAIT_KIND, WAIT_NAME = "DeviceToShapeHost", "copy_d2h"
FUSED_ATTENTION = "mha"  # in the name of the step
ON_HOST = frozenset(
    [
        "TrainStation",
        "shape_call",
        "cjmp",
        "jmp",
        "NoOp",
        "signal",
        "wait",
        "add",
        "sub",
        "mul",
        "div",
        "greater",
        "less",
        "equal",
        "and",
        "or",
        "not",
        "select",
        "cast",
        "min",
        "max",
    ]
)
ELEMENT_BYTES = {
    "Bool": 1,
    "Int8": 1,
    "UInt8": 1,
    "FP8": 1,
    "Half": 2,
    "BFloat16": 2,
    "Int64": 8,
    "Int4": 0.5,
    "FP4": 0.5,
}
