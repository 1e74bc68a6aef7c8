"""Why TensorRT would not make one kernel of an attention."""

from __future__ import annotations

from trtmend.analysis.attention import Attention, Step
from trtmend.analysis.masks import MASK_LEVEL, may_hide, only_level
from trtmend.model import types
from trtmend.model.graph import Tensor
from trtmend.targets.fusions import HEAD_SIZES

_HALVES = (types.FLOAT16, types.BFLOAT16)


def lasting_obstacle(attention: Attention, will_be_lowered: bool = False) -> str:
    """One that no other spelling removes; empty if there is none."""
    dtypes = {attention.query.tensor.dtype, attention.value.tensor.dtype}
    if len(dtypes) > 1 or not dtypes <= {*_HALVES, *([types.FLOAT] if will_be_lowered else [])}:
        return "a product of it is not in 16 bits, as --fp16 or --bf16 would make it"
    if attention.is_read_outside:
        return "its scores or weights are needed outside it"
    if any(step.node.op == "Tanh" for step in attention.before):
        return "its scores are capped by a Tanh"
    if not all(isinstance(size, int) and size <= HEAD_SIZES[-1] for size in head_sizes(attention)):
        return f"its head size is not fixed, or above {HEAD_SIZES[-1]}"
    if all(size == 1 for size in (attention.scores.shape or ())[:-2]):
        return "it has one head and one sample"
    changes = [step for step in attention.after if step.node.op in ("Where", "Mul") and not step.is_guard]
    if not all(hides_again(attention, step) for step in changes):
        return "its weights are changed after the Softmax"
    return ""


def spelling_obstacle(attention: Attention) -> str:
    key_size, value_size = head_sizes(attention)
    if key_size != value_size or key_size not in HEAD_SIZES:
        return f"its head size is below {HEAD_SIZES[0]}, or differs between keys and values"
    if len(attention.weighing) > 1 or attention.scoring.inputs[0] is not attention.query.tensor:
        return "a product of it has its operands the other way round"
    if any(step.node.op == "Where" and not step.is_guard for step in attention.after):
        return "its weights are masked again after the Softmax"
    if attention.is_guarded and attention.softmax.inputs[0].dtype != attention.scores.dtype:
        return "IsNaN and Where follow a Softmax of another type"
    return ""


def head_sizes(attention: Attention) -> tuple[object, object]:
    query_size = attention.query.size(-1)
    return query_size if isinstance(query_size, int) else attention.key.size(-2), attention.value.size(-1)


def is_mask(step: Step) -> bool:
    return step.node.op == "Where" or (step.node.op in ("Add", "Sub") and may_hide(step.other))


def hides_again(attention: Attention, step: Step) -> bool:
    """Whether it only sets to 0 the weights of the keys that the one mask has hidden."""
    masks = list(filter(is_mask, attention.before))
    if step.node.op != "Where" or only_level(step.other) != 0 or [mask.node.op for mask in masks] != ["Where"]:
        return False
    [mask] = masks
    is_same = mask.position == step.position and _uncast(mask.node.inputs[0]) is _uncast(step.node.inputs[0])
    return is_same and (only_level(mask.other) or 0) < MASK_LEVEL


def _uncast(condition: Tensor) -> Tensor:
    node = condition.producer
    return (
        _uncast(node.inputs[0])
        if node and node.kind in ("Cast", "Identity") and condition.dtype == types.BOOL
        else condition
    )
