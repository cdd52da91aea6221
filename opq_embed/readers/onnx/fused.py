"""What onnxruntime's optimizers fuse, taken apart again."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from opq_embed.errors import InputError
from opq_embed.readers import formulas, layers, moves
from opq_embed.readers.constants import Constant
from opq_embed.readers.onnx import layers as plain
from opq_embed.readers.onnx.formulas import attention
from opq_embed.readers.onnx.qlinear import dynamic_matmul, reads_integers
from opq_embed.readers.onnx.types import OPERATORS, reads, reads_like
from opq_embed.readers.translation import SourceNode
from opq_embed.readers.values import Value, move_axis, reshape

Fused = Literal["Relu", "Sigmoid", "Tanh", "LeakyRelu", "Clip", "HardSigmoid"]


def _sum(x: Value, *others: Value | None) -> Value:
    for other in others:
        x = x if other is None else layers.binary("add", x, other)
    return x


def _activated(x: Value, name: str, parameters: list[float]) -> Value:
    keys = ("min", "max") if name == "Clip" else ("alpha", "beta")
    return OPERATORS[name](SourceNode("", name, dict(zip(keys, parameters, strict=False)), 1), [x])[0]


@reads_like(plain.conv, "com.microsoft.FusedConv", label="conv")
def conv(
    x: Value,
    weights: Constant,
    bias: Constant | None = None,
    addend: Value | None = None,
    /,
    *,
    activation: Fused,
    activation_params: list[float] | None = None,
    **attributes: Any,
) -> Value:
    y = _sum(plain.conv(x, weights, bias, **attributes), addend)
    return _activated(y, activation, activation_params or [])


@reads_like(plain.gemm, "com.microsoft.FusedGemm", label="dense")
def gemm(
    *operands: Value,
    activation: Fused,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    **attributes: Any,
) -> Value:
    parameters = [each for each in (activation_alpha, activation_beta) if each is not None]
    return _activated(plain.gemm(*operands, **attributes), activation, parameters)


@reads("com.microsoft.FusedMatMul", label="dense")
def matmul(
    a: Value,
    b: Value,
    /,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    a, b = (move_axis(x, 0, -2) if is_moved else x for x, is_moved in ((a, transBatchA), (b, transBatchB)))
    return plain.gemm(a, b, alpha=alpha, transA=transA, transB=transB)


@reads("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu", label="gelu")
def gelu(x: Value, bias: Value | None = None, /, *, node: SourceNode) -> Value:
    return layers.unary(_sum(x, bias), "tanh_gelu" if "Fast" in node.operator else "gelu")


reads("com.microsoft.QuickGelu", label="swish")(lambda x, /, *, alpha=1.702: plain.swish(x, alpha=alpha))


@reads("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization", label="norm")
def skip_normalization(
    x: Value, skip: Value, gains: Value, /, *others: Value | None, node: SourceNode, epsilon: float = 1e-12
) -> list[Value | None]:
    centres = "Simplified" not in node.operator
    offsets, bias, *_ = [None] * (not centres) + [*others, None, None]
    total = _sum(x, bias, skip)
    y = formulas.normalize(total, [-1], centres, epsilon, 0, gains, 0.0 if offsets is None else offsets)
    return [y, None, None, total]


@reads_integers("com.microsoft.EmbedLayerNormalization", label="embedding")
def embedding(
    tokens: Value,
    segments: Value | None,
    word_table: Constant,
    place_table: Constant,
    segment_table: Constant | None,
    gains: Constant,
    offsets: Constant,
    mask: Value | None = None,
    places: Value | None = None,
    /,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    places = np.arange(tokens.shape[1]) if places is None else places
    pairs = (word_table, tokens), (place_table, places), (segment_table, segments)
    total = _sum(*(formulas.gather(table, 0, x) for table, x in pairs if table is not None and x is not None))
    lengths = np.zeros(tokens.shape[:1]) if mask is None else layers.reduce(mask, "sum", [1], keep=False)
    return [formulas.normalize(total, [-1], True, epsilon, 0, gains, offsets), lengths, total]


@reads_integers("com.microsoft.MultiHeadAttention", label="attention")
def multi_head_attention(
    queries: Value,
    keys: Value,
    values: Value,
    bias: Constant | None = None,
    mask: Value | None = None,
    addend: Value | None = None,
    /,
    *cache: Value | None,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> Value:
    """No cache of past keys, and no packed inputs."""
    parts, batch, length = [queries, keys, values], keys.shape[0], keys.shape[1]
    if cache or any(x.ndim != 3 for x in parts):
        raise InputError("its past keys or packed inputs are not supported")
    if bias is not None:
        parts = [*map(_sum, parts, moves.split(bias, 0, [x.shape[-1] for x in parts]))]
    if mask is not None:
        if mask.shape == (batch,):  # the length of each sequence
            mask = formulas.compare("greater", reshape(mask, (batch, 1)), np.arange(length) + 0.5)
        elif mask.ndim not in (2, 3):
            raise InputError(f"a mask of shape {list(mask.shape)} is not supported")
        addend = _sum(formulas.select(reshape(mask, (batch, 1, -1, length)), 0.0, mask_filter_value), addend)
    heads = {"q_num_heads": num_heads, "kv_num_heads": num_heads}
    return attention(*parts, addend, is_causal=unidirectional, scale=scale or None, **heads)


@reads_integers("com.microsoft.Attention", label="attention", like=multi_head_attention)
def self_attention(
    x: Value,
    weights: Constant,
    bias: Constant | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    addend: Value | None = None,
    /,
    *,
    qkv_hidden_sizes: list[int] | None = None,
    **attributes: Any,
) -> Value:
    """No cache of past keys."""
    projected = layers.matmul(x, weights, bias)
    return _attended(projected, qkv_hidden_sizes, mask, addend, past, attributes)


@reads_integers("com.microsoft.QAttention", label="attention", like=multi_head_attention)
def quantized_attention(
    x: Value,
    weights: Constant,
    bias: Constant,
    x_scale: Any,
    weight_scale: Constant,
    mask: Value | None = None,
    x_zero: Any = None,
    weight_zero: Constant | None = None,
    past: Value | None = None,
    /,
    **attributes: Any,
) -> Value:
    """After DynamicQuantizeLinear. Its input is not rounded."""
    if getattr(x, "integers", None):
        raise InputError("its input does not come from DynamicQuantizeLinear")
    return _attended(
        dynamic_matmul(x, weights, weight_scale, weight_zero, bias), None, mask, None, past, attributes
    )


def _attended(
    projected: Value, sizes: plain.Ints, mask: Any, addend: Any, past: Any, attributes: dict[str, Any]
) -> Value:
    queries, keys, values = moves.split(projected, -1, sizes or [projected.shape[-1] // 3] * 3)
    return multi_head_attention(
        queries, keys, values, None, mask, addend, *[past] * (past is not None), **attributes
    )
