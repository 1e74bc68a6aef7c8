"""Completes a model that holds plugin nodes."""

from __future__ import annotations

from onnx import ModelProto

from trtmend.model.importer import opset_of
from trtmend.model.storage import graphs_in
from trtmend.rules.plugins.contract import DOMAIN
from trtmend.rules.plugins.native import native_form

FIRST_IR_VERSION_WITH_FUNCTIONS = 8


def attach_native_forms(model: ModelProto) -> None:
    """Gives the model, in place, the function of each plugin node in its graph and subgraphs."""
    nodes = [node for graph in graphs_in(model.graph) for node in graph.node if node.domain == DOMAIN]
    if not nodes:
        return
    opset = opset_of(model)
    switches = [node for node in nodes if node.op_type == "SwitchLayer"]
    branches = max((len(node.input) - 1 for node in switches), default=1)
    forms = [native_form(name, opset, branches) for name in sorted({node.op_type for node in nodes})]

    # A function has one number of inputs. An index past the end takes the last branch, so repeating it changes nothing.
    for node in switches:
        node.input.extend([node.input[-1]] * (1 + branches - len(node.input)))
    others = [function for function in model.functions if function.domain != DOMAIN]
    del model.functions[:]
    model.functions.extend([*others, *forms])
    if all(entry.domain != DOMAIN for entry in model.opset_import):
        model.opset_import.add(domain=DOMAIN, version=1)
    model.ir_version = max(model.ir_version, FIRST_IR_VERSION_WITH_FUNCTIONS)
