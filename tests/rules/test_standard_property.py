"""Generated models of each form that standard TensorRT lacks: the repair holds no such form, and gives the same."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import trtmend
from support import parse
from trtmend_models.running import run
from trtmend_models.standard_parser import faults

VERSIONS = [(10, 3), (10, 7), (11, 1)]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def sizes(rng, rank, least=0):
    return [int(size) for size in rng.integers(least if rng.random() < 0.25 else 1, 5, rank)]


def numbers(rng, shape, dtype="float32", odd=(np.nan, np.inf, -np.inf)):
    """With ties, and now and then with what is not finite."""
    values = np.asarray(rng.integers(-8, 9, shape) / (4 if "float" in dtype else 1))
    if "float" in dtype and odd and values.size and rng.random() < 0.3:
        values.flat[rng.integers(values.size)] = pick(rng, *odd)
    return values.astype(dtype)


def scatter(rng):
    shape = sizes(rng, rng.integers(1, 4), least=1)
    axis, dtype = int(rng.integers(-len(shape), len(shape))), pick(rng, "float32", "int32", "int64")
    counts = [int(rng.integers(0 if rng.random() < 0.1 else 1, size + 1)) for size in shape]
    counts[axis] = int(rng.integers(1, 7))
    indices = rng.integers(-shape[axis], shape[axis], counts).astype(pick(rng, "int32", "int64"))
    reduction = pick(rng, "add", "mul", "min", "max")
    tensors = {"x": numbers(rng, shape, dtype), "i": indices, "u": numbers(rng, counts, dtype)}
    return 18, f'y = ScatterElements<axis={axis}, reduction="{reduction}">(x, i, u)', tensors, {}


def grid_sample(rng):
    rank, opset = pick(rng, 2, 2, 3), 20
    mode = pick(rng, "linear", "nearest", *["cubic"] * (2 * (rank == 2)))
    padding = pick(rng, "zeros", "border", "reflection")
    batch = int(rng.integers(1, 3))
    x = numbers(rng, [batch, 2, *sizes(rng, rank, least=1)], odd=())
    grid = rng.uniform(-2.5, 2.5, [batch, *sizes(rng, rank), rank]).astype(np.float32)
    attributes = f'mode="{mode}", padding_mode="{padding}", align_corners={rng.integers(2)}'
    return opset, f"y = GridSample<{attributes}>(x, grid)", {"x": x, "grid": grid}, {}


def log_sum_exp(rng):
    shape, opset = sizes(rng, rng.integers(1, 4)), pick(rng, 11, 13, 18)
    axes = [int(axis) - pick(rng, 0, len(shape)) for axis in rng.permutation(len(shape))[: rng.integers(1, 3)]]
    tensors, keep = {"x": numbers(rng, shape, odd=(np.nan, -np.inf)) * pick(rng, 1, 100)}, f"keepdims={rng.integers(2)}"
    if opset < 18:
        return opset, f"y = ReduceLogSumExp<{keep}, axes={axes}>(x)", tensors, {}
    return opset, f"y = ReduceLogSumExp<{keep}>(x, axes)", tensors, {"axes": np.array(axes)}


def long_scan(rng):
    shape = sizes(rng, rng.integers(1, 4))
    axis = int(rng.integers(-len(shape), len(shape)))
    shape[axis] = pick(rng, 1025, 1056, 2047, 33_000)
    x = numbers(rng, shape, pick(rng, "float32", "int32", "int64"))
    node = f"y = CumSum<exclusive={rng.integers(2)}, reverse={rng.integers(2)}>(x, axis)"
    return pick(rng, 11, 14), node, {"x": x}, {"axis": np.array(axis)}


def power(rng):
    shape, base, exponent = (
        sizes(rng, 2),
        pick(rng, "float32", "int32", "int64"),
        pick(rng, "float32", "int32", "int64"),
    )
    x = numbers(rng, shape, base)
    n = rng.integers(-2, 9, shape[rng.integers(3) :]).astype(exponent)
    if base != "float32":  # 0 to a negative power has no integer value
        x = np.where(x == 0, 1, x).astype(base) if np.any(n < 0) else x
    return pick(rng, 12, 15), "y = Pow(x, n)", {"x": x, "n": n}, {}


def outer_ranking(rng):
    shape = [int(size) for size in rng.integers(1, 4, pick(rng, 5, 6))]
    axis, x = int(rng.integers(len(shape) - 4)), numbers(rng, shape, odd=(np.inf, -np.inf))
    if rng.random() < 0.5:
        return 13, f"y = {pick(rng, 'ArgMax', 'ArgMin')}<axis={axis}, keepdims={rng.integers(2)}>(x)", {"x": x}, {}
    count = np.array([rng.integers(1, shape[axis] + 1)])
    return 13, f"v, y = TopK<axis={axis}, largest={rng.integers(2)}>(x, k)", {"x": x}, {"k": count}


def negative_pad(rng):
    shape = [int(size) for size in rng.integers(5, 8, rng.integers(1, 4))]
    pads = rng.integers(-1, 3, 2 * len(shape))
    pads[rng.integers(len(pads))] = -1
    node = f'y = Pad<mode="{pick(rng, "constant", "edge", "reflect")}">(x, pads)'
    return pick(rng, 11, 18), node, {"x": numbers(rng, shape)}, {"pads": pads}


def einsum(rng):
    n = int(rng.integers(1, 4))
    equation, left, right = pick(
        rng,
        ("ii,i->i", [n, n], [n]),
        ("bii,bj->bj", [2, n, n], [2, 3]),
        ("iji,j->ij", [n, 2, n], [2]),
        ("ij,ij->i", [3, n], [1, n]),
        ("...i,...i->...", [2, 3, n], [1, 3, n]),
    )
    return 12, f'y = Einsum<equation="{equation}">(x, w)', {"x": numbers(rng, left), "w": numbers(rng, right)}, {}


def roi_align(rng):
    corners = rng.integers(0, 5, (rng.integers(4), 2))
    boxes = np.hstack([corners, corners + rng.integers(0, 3, corners.shape)]).astype(np.float32)
    tensors = {"x": numbers(rng, [2, 2, 6, 7], odd=()), "boxes": boxes, "image": rng.integers(2, size=len(boxes))}
    attributes = f"output_height=2, output_width=3, spatial_scale={pick(rng, 1.0, 0.5)}"
    return pick(rng, 10, 16), f"y = RoiAlign<{attributes}>(x, boxes, image)", tensors, {}


def group_normalization(rng):
    groups, rest = pick(rng, 1, 2, 3), sizes(rng, rng.integers(1, 4), least=1)
    tensors = {"x": numbers(rng, [2, 6, *rest], odd=())}
    constants = {name: numbers(rng, [6], odd=()) for name in ("scale", "bias")}
    return 21, f"y = GroupNormalization<num_groups={groups}, epsilon=0.01>(x, scale, bias)", tensors, constants


def spelt(tensors, free):
    """The inputs, in which each of the `free` sizes has a name."""
    for name, x in tensors.items():
        shape = ",".join(f"D{size}" if size in free else str(size) for size in x.shape)
        yield f"{x.dtype.name.replace('float32', 'float')}{f'[{shape}]' * bool(shape)} {name}"


def sample(generator, rng):
    """Each tensor is fed or constant. In half of the models, each size has a range if the operator allows one."""
    opset, nodes, tensors, constants = generator(rng)
    constants |= {name: tensors.pop(name) for name in list(tensors)[1:] if rng.random() < 0.3}

    def model_with(free):
        model = parse(f"({', '.join(spelt(tensors, free))}) => (y) {{ {nodes} }}", opset)
        model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
        return onnx.shape_inference.infer_shapes(model)

    def runs_with(changes):
        feed = {name: np.zeros([changes.get(n, n) for n in x.shape], x.dtype) for name, x in tensors.items()}
        try:
            return bool(run(model_with(changes), feed))
        except Exception:  # ONNX Runtime's errors share no other base class
            return False

    least, most = {}, {}
    for size in sorted({n for x in tensors.values() for n in x.shape if n > 1}) if rng.random() < 0.5 else ():
        if runs_with(most | {size: size + 1}):
            most[size] = size + 1
            least[size] = 1 if runs_with(least | {size: 1}) else size
    return model_with(most), tensors, {f"D{size}": (least[size], size, most[size]) for size in most}


GENERATORS = [
    scatter,
    grid_sample,
    log_sum_exp,
    long_scan,
    power,
    outer_ranking,
    negative_pad,
    einsum,
    roi_align,
    group_normalization,
]


@pytest.mark.seeds(12)
@pytest.mark.parametrize("generator", GENERATORS)
def test_a_repair_for_standard_tensorrt_keeps_the_outputs(generator, seed):
    model, feed, dims = sample(generator, np.random.default_rng([seed, GENERATORS.index(generator)]))
    [expected] = run(model, feed)
    version = VERSIONS[seed % len(VERSIONS)]
    repaired = trtmend.rewrite(model, backend="tensorrt-{}.{}".format(*version), dims=dims, verify=False).model
    assert faults(repaired, version, {name: x.shape for name, x in feed.items()}) == []
    [actual] = run(repaired, feed)
    tolerance = 1e-4 if expected.dtype == np.float32 else 0
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
