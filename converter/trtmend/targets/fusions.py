"""Which spellings make a cheaper plan. Observed on TensorRT-RTX, where tests hold each; taken to hold for standard too.

Attention in 16 bits becomes one kernel with the scale anywhere, masks added or selected, grouped heads, Einsum, a
float32 Softmax between Casts, or IsNaN and Where straight after a 16-bit Softmax.
"""

from __future__ import annotations

HEAD_SIZES = range(12, 257)  # with one size for keys and values
LEAST_RANK = 4  # of the scores
LEAST_SCORES = 64 * 64  # of one head. Below that, the copies that make it fuse cost more than fusing saves.
