"""Which spellings make a cheaper plan. Observed on TensorRT-RTX, where tests hold each; taken to hold for standard too.

Attention in 16 bits becomes one kernel with the scale anywhere, masks added or selected, grouped heads, Einsum, a
float32 Softmax between Casts, or IsNaN and Where straight after a 16-bit Softmax.
"""

from __future__ import annotations

HEAD_SIZES = range(12, 257)  # with one size for keys and values
LEAST_SCORES = 64 * 64  # of one head. Below that, the copies that make it fuse cost more than fusing saves.

# TensorRT merges products that share an input. With sizes that vary it then copies each part out by itself, which
# it does not after a Split. For two products, for fixed sizes, and in a model's first layer, a Split gains nothing.
MERGED_PROJECTIONS = 3

# Where the native form moves at least three times the bytes that a kernel of ours would. Those of the other four
# kernels move 1 to 1.5 times. An antialiased Resize that shrinks less is one launch; a stack copies all its options.
LEAST_SHRINKING_FOR_KERNEL = 2
LEAST_OPTIONS_FOR_KERNEL = 5
