"""What a backend or a plugin may import, beside `hal` itself.

Only names imported as `X as X` are promised. The others serve the backends released with hal.
"""

import typing

from hal.base.driver import Driver as Driver
from hal.base.dtypes import BFLOAT16, DTYPES, Array as Array, DType as DType, compute_type
from hal.base.lazy import lazy_imports as _lazy_imports
from hal.base.libraries import open_library as open_library
from hal.base.locks import Lock as Lock
from hal.base.parallel import in_parallel
from hal.base.processors import allowed_processors, architecture
from hal.core.case import Case as Case, Uniform as Uniform
from hal.core.device import Backend as Backend, WorkGroups as WorkGroups
from hal.core.geometry import FilterGeometry as FilterGeometry
from hal.core.host import HostDevice as HostDevice, host_memory as host_memory
from hal.core.kernel import Passes
from hal.core.operator import Body as Body, Operator as Operator, Scalar as Scalar
from hal.core.pool import Allocation as Allocation
from hal.core.problem import Candidate as Candidate, Problem as Problem, Stage as Stage
from hal.core.program import (
    Arguments as Arguments,
    Launch as Launch,
    Program as Program,
    Replay as Replay,
)
from hal.core.queue import BlockingQueue
from hal.core.registry import Registry as Registry
from hal.core.rounding import Rounding as Rounding
from hal.core.target import Target as Target
from hal.graph.onnx_rule import (
    OnnxNode as OnnxNode,
    OnnxRule as OnnxRule,
    Tracer as Tracer,
    onnx_rule as onnx_rule,
)
from hal.graph.rewrite import Delegate as Delegate, Rewrite as Rewrite, Site as Site
from hal.graph.symbol import Symbol as Symbol
from hal.kernels.cache import cached_build as cached_build, lend_cache as lend_cache
from hal.kernels.elementary import elementary_functions
from hal.kernels.text import C_PRELUDE as C_PRELUDE, read_source as read_source
from hal.kernels.tools import C_COMPILER as C_COMPILER, environment_words as environment_words
from hal.plugin.hooks import hookimpl as hookimpl
from hal.runtime.thread_pool import ThreadPool as ThreadPool
from hal.symbolic.extent import computed as computed
from hal.symbolic.integers import ceil_div

if typing.TYPE_CHECKING:  # These are imported at first use, so a device opens without them.
    from hal.extension.native import NativeExtension as NativeExtension
    from hal.kernels.binder import Binding as Binding
    from hal.kernels.compiled import Source as Source, SourceKernel as SourceKernel
    from hal.ops.convolution import Conv2d as Conv2d
    from hal.ops.elementwise import Elementwise as Elementwise
    from hal.ops.filters import Sliding as Sliding, onnx_geometry as onnx_geometry
    from hal.ops.linear import Matmul
    from hal.ops.patches import Col2im, Im2col as Im2col
    from hal.ops.subgraph import Subgraph as Subgraph, View as View
    from hal.tuned.attention import bind_attention as bind_attention
    from hal.tuned.conditions import (
        needs_depthwise,
        needs_elements,
        needs_float_matrices,
        needs_small_groups,
        offer,
    )
    from hal.tuned.first_use import checked_at_first_use as checked_at_first_use
    from hal.tuned.gemm import Gemm as Gemm, GemmScheme as GemmScheme
    from hal.tuned.integers import bind_integer_conv2d as bind_integer_conv2d
    from hal.tuned.operands import (
        Operands as Operands,
        fixed_columns,
        pack_conv2d,
        pack_depthwise,
        pack_matmul,
        pair_conv2d as pair_conv2d,
        with_bias_fused,
    )
    from hal.tuned.packing import (
        narrowest_dtype,
        pack_levels,
        pack_panels,
        packed_once as packed_once,
    )
    from hal.tuned.split_k import fills_device
    from hal.tuned.tiles import ProductSizes as ProductSizes, Tile as Tile, lies_in_vectors
    from hal.tuned.winograd import WINOGRAD, Winograd
else:
    __getattr__ = _lazy_imports(__name__)
