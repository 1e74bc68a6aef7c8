"""For each rule: a model on which it must fire, and a close one on which it must not."""

# ruff: noqa: E501  (one row for each rule)
from support import parse


def branches(then, otherwise, result="y", condition="c"):
    return f"{result} = If({condition}) <then_branch = t () => (a) {{ {then} }}, else_branch = e () => (b) {{ {otherwise} }}>"


def loop(step, carried="float[?]", trips="three", start="x", result="y"):
    body = f"body = l (int64 i, bool go, {carried} h) => (bool on, {carried} next) {{ on = Identity(go) {step} }}"
    return f"{result} = Loop({trips}, yes, {start}) <{body}>"


def model(inputs, output, body, opset=19):
    constants = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] flat = {-1}, int64 three = {3},
        bool yes = {1}, float[3] triple = {1, 2, 3}, float[1,4,1] w = {1, -2, 3, 0.5}, int64[4] sizes = {1, 2, 5, 7},
        float[4] twice = {1, 1, 2, 2}, float[4] odd = {1, 1, 1.7, 1.7}, int64[2] keep = {-1, 4}, int64[2] wide = {3, 4},
        int64[9] nine = {2, 1, 1, 1, 1, 1, 1, 3, 2}, int64[8] eight = {2, 1, 1, 1, 1, 1, 3, 2},
        int64[9] nine_more = {2, 2, 1, 1, 1, 1, 1, 3, 2}, int64[8] eight_more = {2, 2, 1, 1, 1, 1, 3, 2}>"""
    return parse(f"({inputs}) => ({output} y) {constants} {{ {body} }}", opset)


def pair(template, fires, quiet, inputs, output, opset=19):
    return tuple(
        model(*(text.replace("@", word) for text in (inputs, output, template)), opset) for word in (fires, quiet)
    )


def high_rank(step):
    return pair(f"r = Reshape(x, @) {step} y = Reshape(s, flat)", "nine", "eight", "float[12] x", "float[?]")


IMAGE, ANY_IMAGE = "float[1,2,N,N] x", "float[?,?,?,?]"
FLAGGED = "bool c, float[N,3] x"
IS_ONE = "n = Shape<@>(x) c = Equal(n, one) "
LIST = "list = SequenceConstruct(x, x) "
PLAIN = model("float[N,3] x", "float[?,?]", "y = Relu(x)")
STACK = "p = Unsqueeze(x, zero) m = Neg(x) q = Unsqueeze(m, zero) s = Concat<axis=0>(p, q) "
COMPLEX = """a, b = Split<axis=2, num_outputs=2>(x) column = Unsqueeze(v, one) c, d = Split<axis=2, num_outputs=2>(column)
    ac = Mul(a, c) bd = Mul(b, d) ad = Mul(a, d) bc = Mul(b, c) re = @(ac, bd) im = Add(ad, bc) y = Concat<axis=2>(re, im)"""
CHAIN = """c = Equal(k, zero) y = If(c) <then_branch = t () => (a) { a = Relu(x) }, else_branch = e () => (b) {
    d = Equal(@, one) b = If(d) <then_branch = u () => (f) { f = Neg(x) }, else_branch = v () => (g) { g = Tanh(x) }> }>"""

# fmt: off
EXAMPLES = {
    "prove_condition": pair(IS_ONE + branches("a = Relu(x)", "b = Neg(x)"), "start=1", "end=1", "float[N,3] x", "float[?,?]"),
    "drop_invalid_branch": pair(branches("a = Relu(x)", "b = Add(x, triple)"), "4", "3", "bool c, float[N,@] x", "float[?,?]"),
    "sink_readers": pair(branches("a = Relu(x)", "b = ReduceMax<keepdims=@>(x)", "u") + " y = Mul(x, u)", "0", "1", FLAGGED, "float[?,?]"),
    "select_between_branches": pair(branches("a = Shape(x)", "b = Identity(wide)", "u") + " @", "y = Expand(three, u)", "y = Unsqueeze(u, zero)", FLAGGED, "int64[?,?]"),
    "hoist_from_branches": pair(branches("@", "b = Neg(x)"), "s = LSTM<hidden_size=1>(x, w, w) a = Squeeze(s, one)", "a = Relu(x)", "bool c, float[N,2,1] x", "float[?,?,?]"),
    "flatten_branch_results": pair(branches("a = Concat<axis=1>(x, x)", "b = Neg(x)"), "N", "2", "bool c, float[@,3] x", "float[?,?]"),
    "select_when_flattening_fails": pair(branches("n = Shape<end=1>(x) @ a = Slice(x, zero, k, one)", "b = Slice(x, zero, two, two)"), "f = Cast<to=1>(n) r = Sqrt(f) k = Cast<to=7>(r)", "k = Identity(n)", "bool c, float[N,3,4] x", "float[?,?,?]"),
    "resize_natively": pair('y = Resize<mode="linear", coordinate_transformation_mode="@">(x, , twice)', "half_pixel_symmetric", "half_pixel", IMAGE, ANY_IMAGE),
    "resize_by_gathers": pair('y = Resize<mode="linear">(x, , @)', "odd", "twice", IMAGE, ANY_IMAGE),
    "align_legacy_broadcast": tuple(parse(f"(float[2,3] x, float[3] v) => (float[2,3] y) {{ y = {op}(x, v) }}", opset) for op, opset in (("Mul<broadcast=1>", 6), ("Mul", 7))),
    "upgrade_opset": pair("s = Slice<starts=[1], ends=[4], axes=[2]>(x) p = Pad<pads=[0,0,1,0,0,0,0,2], value=0.5>(s) c = Clip<min=-0.5>(p) y = Upsample(c, @)", "odd", "twice", "float[1,2,4,4] x", ANY_IMAGE, 9),
    "fit_impossible_shapes": pair(branches("a = Mul(x, triple)", "b = Neg(x)"), "N", "3", "bool c, float[2,@] x", "float[?,?]"),
    "expand_without_minus_one": pair("y = Expand(x, @)", "keep", "wide", "float[3,1] x", "float[3,4]"),
    "fix_target_length": pair("s = Shape(x) n = Shape<end=1>(x) k = Min(n, two) t = Slice(s, @, two) y = Expand(x, t)", "k", "one", "float[N,3] x", "float[?,?]"),
    "drop_expand": pair("e = Expand(v, wide) y = Mul(e, x)", "3,4", "1,4", "float[@] x, float[4] v", "float[3,4]"),
    "name_squeezed_axes": pair("s = Squeeze(x) y = Reshape(s, flat)", "N", "2", "float[@,1,3] x", "float[?]"),
    "unroll_loop": pair(loop("@"), "next = Concat<axis=0>(h, h)", "next = Neg(h)", "float[2] x", "float[?]"),
    "collect_appended": pair("n = Size(x) " + loop("p = Gather(x, i) q = Unsqueeze(p, zero) next = @(h, q)", trips="n"), "Concat<axis=0>", "Add", "float[N] x", "float[?]"),
    "unroll_to_the_bound": pair("n = Size(x) " + loop("m = ReduceMean(h) next = Concat<axis=0>(m, h)", trips="@"), "n", "three", "float[N] x", "float[?]"),
    "split_into_items": pair("list = SplitToSequence<axis=@>(x) y = SequenceAt(list, three)", "1", "0", "float[M,5] x", "float[?,?]"),
    "edit_items": pair(LIST + "@ y = ConcatFromSequence<axis=0>(more)", "m = Neg(x) s = SequenceInsert(list, m) more = SequenceErase(s, zero)", "more = SequenceConstruct(x)", "float[N,3] x", "float[?,?]"),
    "pick_item": (model("int64 k, float[N,3] x", "float[?,?]", "m = Concat<axis=1>(x, x) list = SequenceConstruct(x, m) y = SequenceAt(list, k)"), model("int64 k, float[N,3] x", "float[?,?]", STACK + "y = Gather(s, k)")),
    "count_items": (model("float[N,3] x", "int64", "list = SplitToSequence(x) y = SequenceLength(list)"), PLAIN),
    "join_items": (model("float[N,3] x", "float[?,?,?]", "list = SplitToSequence(x) y = ConcatFromSequence<axis=2, new_axis=1>(list)"), PLAIN),
    "map_items": (model("float[N,3] x", "float[?,?]", LIST + "s = SequenceMap<body = f (float[?,?] a) => (float[?,?] b) { b = Neg(a) }>(list) y = ConcatFromSequence<axis=0>(s)"), PLAIN),
    "dft_by_matmul": (model("float[2,N,2] x", "float[?,?,?]", "y = DFT<axis=1, inverse=1>(x)"), PLAIN),
    "stft_by_frames": pair("y = STFT<onesided=0>(x, three, triple)", "2", "1", "float[N,16,@] x", ANY_IMAGE),
    "cast_between_carriers": pair("u = Cast<to=@>(x) y = Cast<to=1>(u)", "5", "6", "int32[N] x", "float[?]"),
    "carry_through_subgraphs": pair(branches("a = Mul(x, x)", "b = Identity(x)"), "uint8", "int32", "bool c, @[N,3] x", "@[?,?]"),
    "compute_in_carriers": pair("y = Mul(x, x)", "uint8", "int32", "@[N,3] x", "@[?,?]"),
    "reshape_from_source": high_rank("s = Identity(r)"),
    "shape_from_sizes": high_rank("n = Shape(r) s = Cast<to=1>(n)"),
    "broadcast_merged": high_rank("v = Unsqueeze(triple, one) s = Mul(r, v)"),
    "expand_merged": high_rank("s = Expand(r, @_more)"),
    "tile_merged": high_rank("s = Tile(r, @_more)"),
    "transpose_merged": high_rank("s = Transpose(r)"),
    "reduce_merged": high_rank("s = ReduceSum(r, flat)"),
    "gather_merged": high_rank("s = Gather<axis=-2>(r, two)"),
    "concat_merged": high_rank("m = Neg(r) s = Concat<axis=-2>(r, m)"),
    "slice_merged": high_rank("s = Slice(r, one, two, flat)"),
}

PLUGIN_EXAMPLES = {
    "mul_as_plugin": pair("y = Mul(x, v)", "3", "N,3", "float[N,3] x, float[@] v", "float[?,?]"),
    "complex_mul_as_plugin": pair(COMPLEX, "Sub", "Add", "float[N,5,2] x, float[N,2] v", "float[?,?,?]"),
    "expand_as_plugin": pair("y = Expand(@, wide)", "x", "yes", "bool[4] x", "bool[3,4]"),
    "nearest_as_plugin": pair('y = Resize<mode="@">(x, , odd)', "nearest", "linear", IMAGE, ANY_IMAGE),
    "antialias_as_plugin": pair('y = Resize<mode="linear", antialias=@>(x, , , sizes)', "1", "0", "uint8[1,2,M,M] x", "uint8[?,?,?,?]"),
    "switch_as_plugin": pair(STACK + "y = Gather<axis=@>(s, k)", "0", "2", "int64 k, float[N,3] x", "float[?,?]"),
    "if_chain_as_plugin": pair(CHAIN, "k", "j", "int64 k, int64 j, float[N,3] x", "float[?,?]"),
}
# fmt: on
