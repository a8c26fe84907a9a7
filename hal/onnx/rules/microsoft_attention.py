"""ONNX Runtime's attention operators, as the plain steps in which the passes find attention."""

import math
from collections.abc import Sequence

import numpy as np

from hal.base import ModelError, ShapeError, UnsupportedError
from hal.onnx.rules.microsoft import both, looked_up, needed, normalised
from hal.ops.algebra import Expr, concat, total, where
from hal.ops.checks import require_shape
from hal.ops.composition import Maybe, OnnxNode, layer
from hal.ops.gathers import checked
from hal.ops.scatter import scattered
from hal.symbolic.integers import as_integer

_MASKED_ATTRIBUTES = "num_heads mask_filter_value scale unidirectional"
SELF_ATTENTION_ATTRIBUTES = f"""{_MASKED_ATTRIBUTES} do_rotary past_present_share_buffer
    qkv_hidden_sizes rotary_embedding_dim"""
_GROUPED_ATTRIBUTES = """num_heads kv_num_heads scale softcap smooth_softmax causal qk_output
    local_window_size do_rotary rotary_interleaved qk_norm_epsilon q_norm_epsilon k_norm_epsilon
    sliding_window_cache k_quant_type v_quant_type kv_cache_bit_width"""


def _count(node: OnnxNode, name: str = "num_heads") -> int:
    return as_integer(node.attributes.get(name), name, minimum=1)


def _refuse(node: OnnxNode, *attributes: str) -> None:
    for name in attributes:
        if (value := node.attributes.get(name)) and value != "NONE":
            raise UnsupportedError(f"{name}={value} is not supported")


def _by_head(x: Expr, heads: int) -> Expr:
    """(batch, heads, sequence, features), unless it is that already."""
    if x.ndim == 4:
        return x
    require_shape("it", "an input", x, "batch, sequence, features")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).moveaxis(2, 1)


def _joined_heads(x: Expr) -> Expr:
    return x.moveaxis(1, 2).reshape(x.shape[0], x.shape[2], x.shape[1] * x.shape[3])


def _scores(node: OnnxNode, q: Expr, k: Expr) -> Expr:
    return q @ k.mT * (node.attributes.get("scale") or 1 / math.sqrt(max(q.shape[3], 1)))


def _weights(scores: Expr) -> Expr:
    """A query that sees no key gets zeros."""
    return where(scores.max(-1).equals(-math.inf), 0, scores.softmax(-1))


def _rotated(x: Expr, cos: Expr, sin: Expr, is_interleaved: bool) -> Expr:
    """The first features of each head. `cos` and `sin` are (batch, sequence, pairs)."""
    *lead, size = x.shape
    pairs, axis = cos.shape[-1], -1 if is_interleaved else -2
    turned, rest = x.split(2 * pairs, size - 2 * pairs)
    both = turned.reshape(*lead, *((pairs, 2) if is_interleaved else (2, pairs))).moveaxis(axis, 0)
    signs = x.arange(2, 4, x.dtype) * 2 - 1
    y = both * cos[:, None] + both[::-1] * (signs * sin[:, None])
    return concat([y.moveaxis(0, axis).reshape(*turned.shape), *[rest] * bool(rest.size)], 3)


@layer("RotaryEmbedding", "interleaved is_packed_batching num_heads rotary_embedding_dim scale")
def _rotary_embedding(node: OnnxNode, x: Expr, positions: Expr, cos: Expr, sin: Expr) -> Expr:
    _refuse(node, "is_packed_batching")
    require_shape("it", "a table", cos, "positions, pairs")
    pairs = node.attributes.get("rotary_embedding_dim", 0) // 2 or cos.shape[1]
    if (scale := node.attributes.get("scale") or 1) != 1:
        raise UnsupportedError(f"scale={scale} is not supported")
    if cos.shape[1] != pairs:
        raise UnsupportedError(
            f"its tables have {cos.shape[1]} columns for rotary_embedding_dim={2 * pairs}, and "
            f"ONNX Runtime and its schema disagree on how to read those; give them {pairs}"
        )
    count = node.attributes.get("num_heads") or max(x.shape[-1] // max(2 * pairs, 1), 1)
    heads = _by_head(x, count)
    if positions.ndim < 2:  # That of the first token.
        positions = positions.reshape(1, 1).astype(int) + x.arange(heads.shape[2])
    cos, sin = (looked_up(table, positions) for table in (cos, sin))
    y = _rotated(heads, cos, sin, bool(node.attributes.get("interleaved")))
    return y if x.ndim == 4 else _joined_heads(y)


def _is_valid(mask: Expr, batch: int, queries: int, keys: int) -> Expr:
    """Which keys are no padding, from any form of the mask."""
    if mask.ndim == 1:  # Where each row's keys end, and perhaps where they start.
        places, bounds = mask.arange(keys), mask.astype(int)[:, None, None, None]
        starts = bounds[batch:] if mask.size == 2 * batch else 0
        return (places < bounds[:batch]) & (places >= starts)
    if mask.ndim == 4:
        return mask[:, :, keys - queries : keys, :keys] > 0
    return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0


def _attended(node: OnnxNode, q: Expr, k: Expr, v: Expr, mask: Maybe, bias: Maybe) -> Expr:
    scores = total([_scores(node, q, k), bias])
    batch, _, queries, keys = scores.shape
    places, last = q.arange(keys), q.like(keys - 1, np.int64)
    if is_valid := mask and _is_valid(mask, batch, queries, keys):
        scores += where(is_valid, q.like(0), node.attributes.get("mask_filter_value", -10000.0))
    if node.attributes.get("unidirectional") and queries > 1:
        last = q.arange(queries, 1) + (keys - queries)
        scores = where(places <= last, scores, -math.inf)
    y = (_weights(scores) if mask or bias else scores.softmax(-1)) @ v
    if is_valid:  # The filler is finite, so a query that sees only padding averages that.
        sees_some = where(is_valid, places, keys).min(-1) <= last
        y = where(sees_some | (abs(y) < math.inf), y, 0)
    return _joined_heads(y)


@layer("Attention", SELF_ATTENTION_ATTRIBUTES)
def _attention(
    node: OnnxNode, x: Expr, w: Expr, bias: Maybe, mask: Maybe, past: Maybe, score_bias: Maybe
) -> Sequence[Expr]:
    return self_attention(node, total([x @ w, bias]), mask, past, score_bias)


def self_attention(
    node: OnnxNode, projected: Expr, mask: Maybe, past: Maybe, score_bias: Maybe = None
) -> Sequence[Expr]:
    """`projected` has the queries, the keys and the values along its last axis."""
    _refuse(node, "do_rotary", "past_present_share_buffer")
    sizes = node.attributes.get("qkv_hidden_sizes", [projected.shape[-1] // 3] * 3)
    if len(sizes) != 3 or sum(sizes) != projected.shape[-1]:
        raise ShapeError(
            f"its {projected.shape[-1]} columns of weights are not three parts of {sizes}"
        )
    q, k, v = (_by_head(part, _count(node)) for part in projected.split(*sizes))
    if past:
        k, v = concat([past[0], k], 2), concat([past[1], v], 2)
    y = _attended(node, q, k, v, mask, score_bias)
    return [y, concat([k[None], v[None]], 0)] if node.output_count > 1 else [y]


@layer("MultiHeadAttention", _MASKED_ATTRIBUTES, most_inputs=8)
def _multi_head_attention(node: OnnxNode, q: Expr, *others: Maybe) -> Sequence[Expr]:
    k, v, bias, mask, score_bias, past_k, past_v = others
    heads, parts = _count(node), []
    for x in filter(None, (q, k, v)):  # Five axes hold two or three of them.
        parts += [x[:, :, :, n].moveaxis(2, 1) for n in range(x.shape[3])] if x.ndim == 5 else [x]
    if len(parts) != 3:
        raise ShapeError("it needs a query, a key and a value")
    is_cached = bool(v and v.ndim == 4)  # Then the key and the value have their biases.
    parts = [_by_head(x, heads) for x in parts]
    for n, own in enumerate(bias.split(*(heads * x.shape[3] for x in parts)) if bias else ()):
        parts[n] = parts[n] if n and is_cached else parts[n] + own.reshape(heads, 1, -1)
    q, k, v = parts
    if node.attributes.get("unidirectional") and 1 < q.shape[2] != k.shape[2]:
        raise UnsupportedError("unidirectional=1 needs as many new keys as queries")
    if past := both("past_key and past_value", past_k, past_v):
        k, v = concat([past[0], k], 2), concat([past[1], v], 2)
    return _attended(node, q, k, v, mask, score_bias), k, v


@layer("GroupQueryAttention", _GROUPED_ATTRIBUTES)
def _group_query_attention(node: OnnxNode, q: Expr, *others: Maybe) -> Sequence[Expr]:
    """A cache that is quantised or is a sliding window is refused."""
    _refuse(node, "k_quant_type", "v_quant_type", "sliding_window_cache", "qk_output")
    k, v, past_k, past_v, _, _, _, _, positions, bias, sinks, *rest = others + (None,) * 16
    if any([*rest[:2], *rest[4:]]):
        raise UnsupportedError("scales for the cache and query_seqlens are not supported")
    heads, shared = _count(node), _count(node, "kv_num_heads")
    if new := both("key and value", k, v):
        q, k, v = _by_head(q, heads), _by_head(new[0], shared), _by_head(new[1], shared)
    else:
        q, k, v = _by_head(q, heads + 2 * shared).split(heads, shared, shared, axis=1)
    if norms := both("q_norm_weight and k_norm_weight", rest[2], rest[3]):
        epsilon = node.attributes.get("qk_norm_epsilon", 1e-6)
        epsilons = (node.attributes.get(f"{name}_norm_epsilon", epsilon) for name in "qk")
        q, k = (
            normalised(x, scale, None, own, centres=False)[0]
            for x, scale, own in zip((q, k), norms, epsilons, strict=True)
        )
    past = both("past_key and past_value", past_k, past_v)
    # A layer that shares another's cache brings no keys: its past has them all.
    borrowed = past if past and not k.shape[2] else None
    if not borrowed and k.shape[2] != q.shape[2]:
        raise ShapeError(f"it has {q.shape[2]} queries, but {k.shape[2]} new keys")

    (batch, _, count, _), longest = q.shape, needed(node, 6)[0].known_integer()
    ends = needed(node, 5)[0].astype(int).reshape(batch, 1) + 1
    # A first prompt is padded at its end. Later tokens follow each row's own.
    start = 0 if count == longest else ends.known_integer() - count if batch == 1 else ends - count
    places = (q.like(start, np.int64) + q.arange(count)[None]).broadcast_to([batch, count])
    if node.attributes.get("do_rotary"):
        own = positions if positions and count != longest else places
        own = places + positions[:1, :1].astype(int) if positions and count == longest else own
        cos, sin = (looked_up(table, own) for table in needed(node, 7, 8))
        is_interleaved = bool(node.attributes.get("rotary_interleaved"))
        q = _rotated(q, cos, sin, is_interleaved)
        k = k if borrowed else _rotated(k, cos, sin, is_interleaved)
    pairs = [(past_k, k), (past_v, v)]
    k, v = borrowed or (_extended(*pair, start, places, longest) for pair in pairs)

    def repeated(x: Expr) -> Expr:
        grouped = [batch, shared, heads // shared, longest, width := x.shape[3]]
        return x[:, :, None, :longest].broadcast_to(grouped).reshape(batch, heads, longest, width)

    scores, keys, at = _scores(node, q, repeated(k)), q.arange(longest), places[:, None, :, None]
    if cap := node.attributes.get("softcap"):
        scores = (scores / cap).call("tanh") * cap
    is_seen = keys < ends[:, None, None]
    if node.attributes.get("causal", 1):
        is_seen &= keys <= at
    if (window := node.attributes.get("local_window_size", -1)) >= 0:
        if not node.attributes.get("causal", 1):
            raise ModelError(f"local_window_size={window} needs causal=1")
        is_seen &= keys > at - window
    scores = where(is_seen, total([scores, bias and bias[..., :longest]]), -math.inf)
    if sinks or node.attributes.get("smooth_softmax", -1) == 1:
        sink = sinks.reshape(heads, 1, 1) if sinks else q.like(0)
        scores = concat([scores, sink.broadcast_to([batch, heads, count, 1])], 3)
        return _joined_heads(scores.softmax(-1)[..., :-1] @ repeated(v)), k, v
    return _joined_heads(_weights(scores) @ repeated(v)), k, v


def _extended(past: Maybe, new: Expr, start: Expr | int, places: Expr, longest: int) -> Expr:
    if not past:
        return new
    require_shape("it", "a cache", past, "batch, heads, sequence, features")
    if not isinstance(start, Expr) and start == past.shape[2] == longest - new.shape[2]:
        return concat([past, new], 2)
    room = past.resized(2, max(past.shape[2], longest))
    targets = checked(places, room.shape, 2, wraps=False)[:, None, :, None]
    return scattered(room, 2, targets, new, is_distinct=True)
