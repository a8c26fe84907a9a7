"""Chaining elementwise bodies onto a kernel's result."""

from collections.abc import Sequence
from dataclasses import replace

from hal.base import UnsupportedError
from hal.core import Stage
from hal.kernels.binder import Binding
from hal.kernels.names import in_scope_of, replaced

POINT_PARAMETERS = "const hal_arguments* hal_args, const hal_index* hal_point"


def attach_epilogue(binding: Binding, stages: Sequence[Stage]) -> tuple[Binding, str]:
    """The binding with the stages' arguments added, and two C functions.

    `hal_finished` gives a value after the stages, and `hal_finish` stores that.
    """
    result_name, result = next(iter(binding.outputs.items()))
    lines = [f"HAL_FUNCTION real hal_finished({POINT_PARAMETERS}, real hal_value) {{"]
    for number, stage in enumerate(stages):
        body = stage.operator.portable(*(x.layout for x in stage.applied_to(result)))
        if body is None:
            raise UnsupportedError(f"{stage.operator.name} has no portable body to fuse")
        prefix, named = f"stage{number}_", dict(zip(body.inputs, stage.inputs, strict=True))
        # Each keeps its rank, so that the axes which it lacks cost no arithmetic.
        operands = {
            prefix + name: tensor.broadcast_to(result.shape[result.ndim - tensor.ndim :])
            for name, tensor in named.items()
            if tensor is not None
        }
        binding = replace(
            binding,
            inputs={**binding.inputs, **operands},
            scalars={**binding.scalars, **{prefix + k: v for k, v in body.scalars.items()}},
            constants={**binding.constants, **{prefix + k: v for k, v in body.constants.items()}},
        )
        values = {
            name: "hal_value"
            if x is None
            else at_point(binding, prefix + name, result.ndim - x.ndim)
            for name, x in named.items()
        }
        block = [
            "{",
            *(f"const real {name} = {value};" for name, value in values.items()),
            *(local(binding, name, prefix) for name in (*body.scalars, *body.constants)),
            f"real {body.outputs[0]} = 0;",
            returning_to(f"hal_stage{number}_end", body.source),
            f"hal_value = {body.outputs[0]};",
            "}",
        ]
        lines.append(in_scope_of(body, *block))
    lines += [
        "return hal_value; }",
        f"HAL_FUNCTION void hal_finish({POINT_PARAMETERS}, real hal_value) {{",
        stored(binding, result_name, "hal_finished(hal_args, hal_point, hal_value)"),
        "}",
    ]
    return binding, "\n".join(lines)


def argument(binding: Binding, name: str) -> str:
    """An expression for an argument, in a function that has `POINT_PARAMETERS`."""
    return f"hal_args->{binding.member(name)}"


def at_point(binding: Binding, tensor: str, first_axis: int = 0) -> str:
    """An expression for a tensor's element at the current point, from one of its axes on."""
    return f"{tensor}_get(&{argument(binding, tensor)}, hal_point + {first_axis})"


def stored(binding: Binding, tensor: str, value: str) -> str:
    """A statement that writes a tensor's element at the current point."""
    return f"{tensor}_set(&{argument(binding, tensor)}, hal_point, {value});"


def local(binding: Binding, name: str, prefix: str = "") -> str:
    """A declaration that makes a scalar or a constant visible to a body."""
    bound = prefix + name
    return f"const {binding.scalar_type(bound)} {name} = {argument(binding, bound)};"


def returning_to(label: str, source: str) -> str:
    """A body in a block of its own, where `return;` ends the body and its outputs still count."""
    jumping = replaced(source, {"return": f"goto {label}"})
    return f"{{\n{jumping}\n}}" + f" {label}:;" * (jumping != source)
