"""Pieces of models in ONNX text, for the tests of control flow."""

from support import parse


def branches(then, otherwise, result="y", condition="c"):
    bodies = f"then_branch = t () => (a) {{ {then} }}, else_branch = e () => (b) {{ {otherwise} }}"
    return f"{result} = If({condition}) <{bodies}>"


def loop(step, carried="float[?]", trips="three", start="x", result="y"):
    body = f"body = l (int64 i, bool go, {carried} h) => (bool on, {carried} next) {{ on = Identity(go) {step} }}"
    return f"{result} = Loop({trips}, yes, {start}) <{body}>"


def model(inputs, output, body, opset=19):
    constants = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] flat = {-1},
        int64 three = {3}, bool yes = {1}, float[3] triple = {1, 2, 3}, float[1,4,1] w = {1, -2, 3, 0.5},
        int64[4] sizes = {1, 2, 5, 7},
        float[4] twice = {1, 1, 2, 2}, float[4] odd = {1, 1, 1.7, 1.7}, int64[2] keep = {-1, 4},
        int64[2] wide = {3, 4}>"""
    return parse(f"({inputs}) => ({output} y) {constants} {{ {body} }}", opset)
