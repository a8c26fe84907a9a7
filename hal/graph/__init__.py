"""A model as data: symbols, steps and graphs, and the types of plugins' rules."""

from hal.graph.field import Field
from hal.graph.graph import Graph, Origin, Step
from hal.graph.interface import Interface
from hal.graph.onnx_rule import OnnxNode, OnnxRule, onnx_dtype
from hal.graph.rewrite import Delegate, Rewrite
from hal.graph.symbol import Storage, Symbol
