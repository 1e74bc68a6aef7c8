"""Attention and the fused operators, beyond what their examples and the fuzzer's families show."""

import math

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import trtmend
from support import analysed, assert_equal_on, floats, mended, ops_of, parse, ranges
from trtmend.model import types
from trtmend_models.fuzzing import families
from trtmend_models.running import run

CACHES = ("k0", "v0", "k1", "v1")


def fused(graph, opset=17, **weights):
    model = parse(graph.replace("ms.", "com.microsoft."), opset, ', "com.microsoft" : 1')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def lowered(model, **options):
    return trtmend.rewrite(model, verify=False, **options).model


def decoder(total="total = Cast<to=6>(length)"):
    """Two layers, as onnxruntime-genai writes them."""
    layers = "".join(
        f"""
        qkv{n} = MatMul(h{n}, w{n})
        a{n}, new_k{n}, new_v{n} = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1,
            local_window_size={window}>(qkv{n}, , , k{n}, v{n}, last, total, cos, sin)
        h{n + 1}, , , x{n + 1} = ms.SkipSimplifiedLayerNormalization<epsilon=0.00001>(a{n}, x{n}, gamma)"""
        for n, window in enumerate((-1, 4))
    )
    pasts = ", ".join(f"float[N,2,P,16] {name}" for name in CACHES)
    presents = ", ".join(f"float[N,2,L,16] new_{name}" for name in CACHES)
    angles = np.outer(np.arange(64), 100.0 ** -np.linspace(0, 1, 8)).astype(np.float32)
    return fused(
        f"""(int64[N,S] ids, int64[N,T] attention_mask, {pasts}) => (float[N,S,50] logits, {presents})
        <int64 one = {{1}}, int64[1] axes = {{1}}>
        {{
            counts = ReduceSum<keepdims=0>(attention_mask, axes)  wide = Sub(counts, one)  last = Cast<to=6>(wide)
            shape = Shape(attention_mask)  length = Gather(shape, one)  {total}
            x0 = Gather(words, ids)  h0 = SimplifiedLayerNormalization(x0, gamma)
            {layers}
            logits = MatMul(h2, head)
        }}""",
        words=floats(50, 64), gamma=floats(64) / 2, head=floats(64, 50, seed=1) / 8,
        w0=floats(64, 128, seed=2) / 8, w1=floats(64, 128, seed=3) / 8, cos=np.cos(angles), sin=np.sin(angles),
    )  # fmt: skip


DECODER_RANGES = ranges(
    ids=([1, 1], [1, 1], [2, 8]),
    attention_mask=([1, 1], [1, 9], [2, 32]),
    **dict.fromkeys(CACHES, ([1, 2, 0, 16], [1, 2, 8, 16], [2, 2, 24, 16])),
)


def generated(model, room):
    """The outputs of a padded prompt and ten greedy steps, each on the model's own cache."""
    ids, counts = np.arange(10).reshape(2, 5), np.array([5, 3])
    caches, steps = [np.zeros((2, 2, room, 16), np.float32)] * 4, []
    for _ in range(11):
        mask = np.arange(counts.max()) < counts[:, None]
        logits, *caches = run(model, {"ids": ids, "attention_mask": mask, **dict(zip(CACHES, caches, strict=True))})
        steps += [logits, *caches]
        ids, counts = logits[:, -1:].argmax(-1), counts + 1
    return steps


@pytest.mark.parametrize("room", [0, 20], ids=["growing", "with room"])
def test_decoder_equals_onnxruntime_over_ten_steps(room):
    rewritten = lowered(decoder(), **DECODER_RANGES)
    assert not any(node.domain for node in rewritten.graph.node)
    for expected, actual in zip(generated(decoder(), room), generated(rewritten, room), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5, strict=True)


@pytest.mark.parametrize(
    "total",
    ["total = Cast<to=6>(length)", "most = ReduceMax<keepdims=0>(counts)  total = Cast<to=6>(most)"],
    ids=["from a shape", "from data"],
)
def test_decoder_converts_with_verification(total):
    report = trtmend.rewrite(decoder(total), **DECODER_RANGES)
    steps = (report.onnx_comparison, report.build, report.network_comparison)
    assert [step.status for step in steps] == ["passed"] * 3, steps


@pytest.mark.parametrize("family", ["attention", "fused"])
def test_analysis_knows_the_types_and_sizes_of_the_results(family):
    for seed in range(40):
        sample = families.sample_of(family, seed)
        feed = sample.feeds[1]
        for info in sample.model.graph.input:
            for dim, length in zip(info.type.tensor_type.shape.dim, feed[info.name].shape, strict=True):
                dim.dim_value = length
        graph = analysed(sample.model).graph
        if any(node.domain for node in graph.nodes):
            for tensor, array in zip(graph.outputs, run(sample.model, feed), strict=True):
                assert (tensor.dtype, tensor.shape) == (types.from_numpy(array.dtype), array.shape), sample.name


def test_half_attention_keeps_the_fused_layer_and_is_repaired_once():
    model = parse(
        """(float16[2,4,3,16] q, float16[2,2,3,16] k, float16[2,2,4,16] past, bool[2,1,3,7] mask)
        => (float16[2,4,3,16] y, float16[2,2,7,16] keys, float16[2,2,7,16] values)
        { y, keys, values = Attention<is_causal=1>(q, k, k, mask, past, past) }""",
        23,
    )
    rewritten = mended(model).model
    assert "Attention" in ops_of(rewritten) and "Softmax" not in ops_of(rewritten)
    feed = {"q": floats(2, 4, 3, 16), "k": floats(2, 2, 3, 16), "past": floats(2, 2, 4, 16)}
    assert not run(rewritten, feed | {"mask": np.zeros((2, 1, 3, 7))})[0].any()
    assert not trtmend.check(rewritten, verify=False).findings


@pytest.mark.parametrize("shape", [(2, 3), (2, 7)], ids=["short", "whole"])
def test_windows_and_short_masks_follow_the_standard(shape):
    model = parse(
        f"""(float[2,2,2,4] q, float[2,1,7,4] k, float[2,{shape[1]}] mask, int64[2] counts) => (float[2,2,2,4] y)
        {{ y = Attention<left_window_size=2, right_window_size=1>(q, k, k, mask, , , counts) }}""",
        25,
    )
    feed = {"q": floats(2, 2, 2, 4), "k": floats(2, 1, 7, 4), "mask": floats(*shape), "counts": np.array([3, 7])}
    np.testing.assert_allclose(run(lowered(model), feed)[0], ReferenceEvaluator(model).run(None, feed)[0], atol=1e-6)


# ONNX Runtime has no CPU kernel for the forms below, so each is held against another form, or against NumPy.


@pytest.mark.parametrize("operands", ["qkv", "q, kv"])
def test_packed_attention_equals_the_unpacked(operands):
    qkv = floats(2, 3, 2, 3, 4)
    feed = {name: qkv[..., index, :].reshape(2, 3, 8) for index, name in enumerate("qkv")}
    feed |= {"qkv": qkv, "kv": qkv[..., 1:, :], "bias": floats(24)}
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in feed.items())
    packed, unpacked = (
        fused(f"({inputs}) => (float[2,3,8] y) {{ y = ms.MultiHeadAttention<num_heads=2>({names}, bias) }}")
        for names in (operands + ", " * (2 - operands.count(",")), "q, k, v")
    )
    assert_equal_on(unpacked, lowered(packed), feed, atol=1e-5)


def attention_on(mask):
    return fused(
        f"""(float[2,3,4] x, int32{list(mask.shape)} mask) => (float[2,3,4] y)
        {{ y = ms.Attention<num_heads=2>(x, w, bias, mask) }}""",
        w=floats(4, 12) / 2,
        bias=floats(12),
    )


SQUARE = np.tile(np.tri(5), (2, 1, 1, 1))


@pytest.mark.parametrize(
    ("mask", "plain"),
    [(np.array([2, 3, 0, 3, 6, 0, 3, 6]), np.array([2, 3])), (SQUARE, SQUARE[:, 0, :3, :3])],
    ids=["lengths and offsets", "square"],
)
def test_mask_equals_its_plain_form(mask, plain):
    x = floats(2, 3, 4)
    [expected] = run(attention_on(plain), {"x": x, "mask": plain})
    np.testing.assert_allclose(run(lowered(attention_on(mask)), {"x": x, "mask": mask})[0], expected, atol=1e-5)


def test_rotary_attention_equals_its_parts():
    angles = np.outer(np.arange(3), [1, 0.01]).astype(np.float32)
    weights = {"w": floats(4, 24) / 2, "cos": np.cos(angles), "sin": np.sin(angles), "start": np.array([0])}
    whole, parts = (
        fused(f"(float[2,3,4] x) => (float[2,3,8] y) {{ {nodes} }}", **weights)
        for nodes in (
            "y = ms.Attention<num_heads=2, do_rotary=1>(x, w)",
            """qkv = MatMul(x, w)  q, k, v = Split<axis=2>(qkv)
            rq = ms.RotaryEmbedding(q, start, cos, sin)  rk = ms.RotaryEmbedding(k, start, cos, sin)
            y = ms.MultiHeadAttention<num_heads=2>(rq, rk, v)""",
        )
    )
    assert_equal_on(parts, lowered(whole), {"x": floats(2, 3, 4)}, atol=1e-5)


def group_norm(x, gamma, beta):
    groups = x.reshape(2, 9, 2, 2)
    centred = groups - groups.mean((1, 3), keepdims=True)
    return (centred / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)).reshape(x.shape) * gamma + beta


def silu(x):
    return x / (1 + np.exp(-x))


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2


def tanh_gelu(x):
    return x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2


IMAGE, TOKENS, KERNEL, MATRIX = floats(2, 3, 3, 4), floats(2, 3, 4), floats(5, 2, 3, 4, seed=1), floats(4, 4, seed=2)
GAMMA, BETA, SKIP = floats(4, seed=3), floats(4, seed=4), floats(2, 4, seed=5)
FORMULAS = {
    "GroupNorm<groups=2, activation=1>(image, gamma, beta)": silu(group_norm(IMAGE, GAMMA, BETA)),
    "GroupNorm<groups=2, activation=0, channels_last=0>(planes, gamma, beta)": np.moveaxis(
        group_norm(IMAGE, GAMMA, BETA), 3, 1
    ),
    "SkipGroupNorm<groups=2, activation=0>(image, gamma, beta, skip, beta)": group_norm(
        IMAGE + SKIP[:, None, None] + BETA, GAMMA, BETA
    ),
    "NhwcConv(image, kernel)": np.einsum(
        "nywcij,mijc->nywm", np.lib.stride_tricks.sliding_window_view(IMAGE, (2, 3), (1, 2)), KERNEL
    ),
    "BiasSplitGelu(tokens, beta)": (TOKENS + BETA)[..., :2] * gelu((TOKENS + BETA)[..., 2:]),
    "BiasAdd(tokens, beta, tokens)": 2 * TOKENS + BETA,
    "GemmFastGelu(tokens, matrix, beta)": tanh_gelu(TOKENS @ MATRIX + BETA),
}


@pytest.mark.parametrize("node", FORMULAS)
def test_operator_without_a_kernel_equals_its_formula(node):
    feed = {"image": IMAGE, "planes": np.moveaxis(IMAGE, 3, 1), "tokens": TOKENS}
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in feed.items())
    model = fused(
        f"({inputs}) => (float{list(FORMULAS[node].shape)} y) {{ y = ms.{node} }}",
        gamma=GAMMA, beta=BETA, skip=SKIP, kernel=KERNEL, matrix=MATRIX,
    )  # fmt: skip
    report = trtmend.rewrite(model)
    assert (report.build.status, report.onnx_comparison.status) == ("passed", "not run")
    np.testing.assert_allclose(run(report.model, feed)[0], FORMULAS[node], atol=1e-5)
