"""Completes a model that holds plugin nodes."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import GraphProto, ModelProto, NodeProto

from trtmend.rules.plugin_forms.contract import DOMAIN
from trtmend.rules.plugin_forms.native import native_form

FIRST_IR_VERSION_WITH_FUNCTIONS = 8


def attach_native_forms(model: ModelProto) -> None:
    """Gives the model, in place, the function of each plugin node in its graph and subgraphs."""
    nodes = list(_plugin_nodes(model.graph))
    if not nodes:
        return
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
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


def _plugin_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        if node.domain == DOMAIN:
            yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _plugin_nodes(attribute.g)
