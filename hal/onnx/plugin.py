"""The rules in `rules/`, offered through the hook like any others."""

import functools

import hal.onnx.rules
import hal.ops
from hal.graph import OnnxRule
from hal.onnx.rules import control
from hal.ops.plugin import defined_in
from hal.plugin.hooks import hookimpl


@hookimpl
def hal_operators() -> list[OnnxRule]:
    return built_in_rules()


@functools.cache
def built_in_rules() -> list[OnnxRule]:
    """The rules in `rules/` and `hal.ops`, and the standard's function bodies for what is left."""
    found = (*defined_in(hal.ops), *defined_in(hal.onnx.rules))
    own = [one for one in dict.fromkeys(found) if isinstance(one, OnnxRule)]
    taken = {one.op_type for one in own if not one.domain}
    return [*own, *(rule for rule in control.function_rules() if rule.op_type not in taken)]
