"""Options. Those that cannot change an answer are accepted, and any other honoured or refused."""

import re
from dataclasses import dataclass, field
from enum import IntEnum

from hal.base import UnsupportedError

__all__ = ["ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel"]
__all__ += ["RunOptions", "SessionOptions"]

_HARMLESS = re.compile(
    r"session\.(in..._op.+|disable_\w+|use_\w+|\w*qdq\w*|force_spinning_stop|dynamic_block_base"
    r"|load_model_format|set_denormal_as_zero)|(memory|mlas|optimization)\..+|gpu_graph_id"
    r"|device_id|use_tf32|use_arena|arena_extend_strategy|gpu_mem_limit|cudnn_conv\w+|prefer_nhwc"
    r"|do_copy_in_default_stream|enable_cuda_graph|tunable_op_\w+"
)

ExecutionMode = IntEnum("ExecutionMode", "ORT_SEQUENTIAL ORT_PARALLEL", start=0)
ExecutionOrder = IntEnum("ExecutionOrder", "DEFAULT PRIORITY_BASED MEMORY_EFFICIENT", start=0)


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


def check_key(key: str) -> str:
    """The key of a config entry or of a provider's option, if hal can honour it."""
    if not _HARMLESS.fullmatch(key):
        raise UnsupportedError(f"hal.ort cannot honour the option {key!r}")
    return key


@dataclass(slots=True, kw_only=True)
class _Options:
    """An option that is not listed cannot be set."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[check_key(key)] = value

    def _entry(self, key: str) -> str:
        return self._entries[key]


@dataclass(slots=True, kw_only=True)
class SessionOptions(_Options):
    intra_op_num_threads: int = 0
    """The most threads that one run takes on `cpu`. With 0 it is all that hal may use."""
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    _extents: dict[str, int] = field(default_factory=dict, init=False)

    add_session_config_entry, get_session_config_entry = _Options._add_entry, _Options._entry

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        self._extents[name] = int(extent)

    def register_custom_ops_library(self, path: str) -> None:
        raise UnsupportedError(f"hal.ort cannot load {path}; operators come from hal's plugins")


@dataclass(slots=True, kw_only=True)
class RunOptions(_Options):
    terminate: bool = False
    """While it is set, a run with these options does not begin."""
    only_execute_path_to_fetches: bool = False

    add_run_config_entry, get_run_config_entry = _Options._add_entry, _Options._entry
