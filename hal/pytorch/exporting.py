"""From PyTorch's programs and graphs to ONNX, by PyTorch's own exporter."""

import logging
import warnings
from contextlib import ExitStack
from typing import Any

import torch
from torch._export.passes.lift_constants_pass import ConstantAttrMap, lift_constants_pass
from torch.export import ExportedProgram, graph_signature as specs
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_structure

from hal.base import UnsupportedError

_aten = torch.ops.aten
DECOMPOSITIONS = torch._decomp.get_decompositions([_aten._native_batch_norm_legit_functional])
"""The exporter would take batch norm in training mode for that in inference mode."""


def as_onnx(model: Any, **options: Any) -> Any:
    """An `ExportedProgram` or an `ONNXProgram` as a `ModelProto`, and anything else as it is."""
    if isinstance(model, ExportedProgram):
        with warnings.catch_warnings(action="ignore"), ExitStack() as restoring:
            for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir")):
                restoring.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.ERROR)
            try:
                model = torch.onnx.export(model, verbose=False, **options)
            except ImportError as error:
                raise UnsupportedError(f"{error}; pip install 'compute-hal[torch]'") from error
            except torch.onnx.OnnxExporterError as error:
                raise UnsupportedError(f"PyTorch cannot export this: {error.__cause__}") from error
        signature = model.exported_program.graph_signature
        if changed := [*(signature.buffers_to_mutate | signature.user_inputs_to_mutate).values()]:
            raise UnsupportedError(f"the program writes to {changed}; use torch.compile for that")
    return model.model_proto if isinstance(model, torch.onnx.ONNXProgram) else model


def graph_as_onnx(module: GraphModule, outputs: list[Node]) -> Any:
    """The graph keeps its symbols, so whatever the exporter assumes of sizes becomes a guard."""
    graph, inputs = module.graph, module.graph.find_nodes(op="placeholder")
    graph.output_node().args = (outputs,)
    for node in graph.nodes:
        _check(node)
        node.meta.setdefault("nn_module_stack", {})
    signature = specs.ExportGraphSignature(
        [specs.InputSpec(specs.InputKind.USER_INPUT, _argument(x), None) for x in inputs],
        [specs.OutputSpec(specs.OutputKind.USER_OUTPUT, _argument(y), None) for y in outputs],
    )
    constants = lift_constants_pass(module, signature, ConstantAttrMap())
    trees = tree_structure((tuple(inputs), {})), tree_structure(outputs)
    calls = [torch.export.ModuleCallEntry("", torch.export.ModuleCallSignature([], [], *trees))]
    program = ExportedProgram(module, graph, signature, {}, {}, calls, constants=constants)
    own = {_aten._scaled_dot_product_flash_attention_for_cpu.default: _attention}
    return as_onnx(program, opset_version=23, optimize=False, custom_translation_table=own)


def _attention(q: Any, k: Any, v: Any, _: float = 0, causal: bool = False, **more: Any) -> Any:
    """The exporter's own has no grouped heads, and gives NaN for a row that is all masked."""
    from onnxscript import opset23

    return opset23.Attention(q, k, v, more.pop("attn_mask", None), is_causal=causal, **more)[:2]


def _argument(node: Node) -> specs.ArgumentSpec:
    if not isinstance(value := node.meta["val"], torch.Tensor):
        return specs.SymIntArgument(node.name)
    if value.is_complex():
        raise UnsupportedError("hal takes and returns no complex tensors; use torch.view_as_real")
    return specs.TensorArgument(node.name)


def _check(node: Node) -> None:
    """Refuse what the exporter would translate to something else."""
    name, tags = str(node.target), getattr(node.target, "tags", ())
    has_no_dropout = "attention" in name and not any(type(x) is float and x for x in node.args)
    if torch.Tag.nondeterministic_seeded in tags and not has_no_dropout:
        raise UnsupportedError(f"hal cannot draw PyTorch's random numbers for {name}; call .eval()")
    if name.startswith("aten.avg_pool") and any(node.args[6:]):
        raise UnsupportedError(f"hal runs {name} only without divisor_override")
    if "as_strided" in name and node.users:
        x = node.all_input_nodes[0].meta["val"]
        if not x.is_contiguous() or x.storage_offset():
            raise UnsupportedError(f"hal runs {name} only on a whole, contiguous tensor")
