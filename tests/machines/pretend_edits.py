"""Replaces nodes of a model by others that are given as ONNX text."""

import onnx.parser
from onnx import helper


def holders(model):
    """Every graph and function: whatever has a list of nodes."""
    pending = [model.graph, *model.functions]
    while pending:
        holder = pending.pop()
        yield holder
        pending += [attribute.g for node in holder.node for attribute in node.attribute if attribute.HasField("g")]


def replace_nodes(model, replacement):
    """`replacement` gives the nodes that stand for a node, or None."""
    for holder in holders(model):
        for position in reversed(range(len(holder.node))):
            if nodes := replacement(holder.node[position]):
                del holder.node[position]
                for node in reversed(nodes):
                    holder.node.insert(position, node)


def name_of(node):
    return node.name or next(iter(node.output), "")


def attribute(node, name, default=None):
    value = next((helper.get_attribute_value(found) for found in node.attribute if found.name == name), default)
    return value.decode() if isinstance(value, bytes) else value


def set_attribute(node, name, value):
    kept = [found for found in node.attribute if found.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


def spelt(node, text):
    """In the text, x0, x1 and so on are the node's inputs, and y is its output. The last node takes its name."""
    outer = {f"x{index}": name for index, name in enumerate(node.input)} | {"y": node.output[0], "": ""}
    nodes = list(onnx.parser.parse_graph(f"g () => () {{ {text} }}").node)
    for new in nodes:
        for names in (new.input, new.output):
            names[:] = [outer.get(name, inner_name(node, name)) for name in names]
    nodes[-1].name = node.name
    return nodes


def inner_name(node, name):
    return f"{node.output[0]}/pretended/{name}"
