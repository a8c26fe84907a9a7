"""The types that users, operators and backends exchange."""

from hal.core.block import Block
from hal.core.case import Case, Uniform
from hal.core.device import Backend, Device, DeviceInfo, WorkGroups
from hal.core.geometry import FilterGeometry
from hal.core.host import HostDevice
from hal.core.kernel import Kernel, Passes
from hal.core.layout import CHANNELS_LAST, Layout, Shape, Strided, broadcast_shapes, cache_layout
from hal.core.operator import Body, Operator, Scalar
from hal.core.pool import Allocation
from hal.core.problem import Candidate, KernelOperator, Problem, Stage, check_tensors, device_of
from hal.core.program import Arguments, BoundArguments, Launch, LaunchTemplate, Program
from hal.core.queue import Queue
from hal.core.rounding import Rounding
from hal.core.tensor import Tensor
from hal.core.trace import Recorder, UnrepeatableError, current_trace
from hal.core.window import Axis, Window
