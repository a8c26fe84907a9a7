"""The passes that make a graph faster, in their order."""

from functools import partial

from hal.builder.builder import GraphBuilder
from hal.builder.constants import Constants
from hal.graph import Delegate, Graph, Rewrite
from hal.graph.limits import FoldingBudget
from hal.ops.attention import AddMask, Attention, MendProduct
from hal.ops.convolution import Conv2d
from hal.ops.normalization import BatchNorm
from hal.passes.attention import fuse_attention
from hal.passes.fusion import fuse, fusible_operators, is_fusible
from hal.passes.integers import in_integers
from hal.passes.layers import FOLD_BATCH_NORM, REPEAT_CHANNELS, SCALE_BATCH_NORM
from hal.passes.masking import hide_keys, hide_values
from hal.passes.microbatching import in_microbatches
from hal.passes.placement import placed, with_channels_last
from hal.passes.precision import MixedPrecision, lower_precision
from hal.passes.rewriting import delegated, rewritten
from hal.passes.stacks import merge_stacks


def optimize(
    graph: Graph,
    constants: Constants,
    mixed: MixedPrecision = MixedPrecision(),  # noqa: B008
    *,
    owns_memory: bool = True,
) -> Graph:
    """Run all passes. Without `owns_memory`, each result keeps its own storage and layout."""
    graph, device = graph.pruned(), constants.device
    budget = FoldingBudget(x for step in graph.steps for x in step.inputs)
    builder = GraphBuilder(constants, budget, device.prefers_channels_last)
    graph = in_integers(graph, builder, mixed)
    rewrites = device.registry.rewrites(device)
    for rewrite in (FOLD_BATCH_NORM, *(one for one in rewrites if isinstance(one, Rewrite))):
        graph = rewritten(graph, rewrite, builder)
    for delegate in (one for one in rewrites if isinstance(one, Delegate)):
        graph = delegated(graph, delegate, builder)
    offered = fusible_operators(device.candidates)
    if BatchNorm.name in offered:
        graph = rewritten(graph, SCALE_BATCH_NORM, builder)
    if Conv2d.name in offered:
        graph = rewritten(graph, REPEAT_CHANNELS, builder)
    available = {one.operator for one in device.candidates}
    if AddMask.name in available:
        graph = hide_keys(graph)
    if Attention.name in offered:
        graph = fuse_attention(graph, partial(is_fusible, offered=offered))
    if MendProduct.name in available:
        graph = hide_values(graph)
    graph = lower_precision(graph, builder, mixed)
    graph = fuse(graph, device.candidates, device.info.spec)
    if owns_memory and device.cache_bytes is not None:
        graph = in_microbatches(graph, device.cache_bytes, device.optimal_thread_count)
    if owns_memory:
        graph = with_channels_last(placed(graph)) if device.prefers_channels_last else placed(graph)
    return merge_stacks(graph)
