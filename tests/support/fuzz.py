"""Loads and evaluates mutated models. Each must give a result or a HalError, and soon.

python fuzz.py DEVICE FIRST_SEED COUNT
"""

import collections
import faulthandler
import json
import math
import random
import sys
import traceback
import warnings

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import helper, numpy_helper

import hal
from hal.cli.demo_network import build_network
from node_cases import tensor_cases
from processes import cap_memory

SECONDS_FOR_EACH = 60
SMALL = [-3, -2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7]
LARGE = [2**31 - 1, 2**31, 2**32, 2**40, 2**62, 2**63 - 1, -(2**31), -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 2.0, 1e-30, 1e-9, 1e9, 3e38, math.inf, -math.inf, math.nan]
WORDS = """SAME_UPPER SAME_LOWER VALID reflect edge wrap linear cubic nearest align_corners
tf_crop_and_resize not_larger not_smaller CRD tanh ai.onnx location ../x */}"""


def originals():
    """Lists of (model, inputs), one for each set of operators, so that rare ones get their turn."""
    kinds = collections.defaultdict(list)
    for case in tensor_cases():
        graph, (arrays, _) = case.model.graph, case.data_sets[0]
        arrays = [
            numpy_helper.to_array(x) if isinstance(x, Message) else np.asarray(x) for x in arrays
        ]
        if sum(x.size for x in arrays) < 10_000:
            feeds = {field.name: x for field, x in zip(graph.input, arrays, strict=True)}
            kinds[frozenset(node.op_type for node in graph.node)].append((case.model, feeds))
    return [*kinds.values(), [(build_network(), {})]]


class Mutator(random.Random):
    def integer(self):
        return self.choice(SMALL if self.random() < 0.7 else LARGE)

    def mutant(self, original, feeds):
        proto = onnx.ModelProto.FromString(original.SerializeToString())
        graph = proto.graph
        for field in list(graph.input):
            if field.name in feeds and self.random() < 0.5:
                graph.initializer.append(numpy_helper.from_array(feeds[field.name], field.name))
                graph.input.remove(field)
        ways = [self.any_field, self.attribute, self.attribute, self.tensor, self.shape, self.node]
        for mutate in self.choices(ways, k=self.choice([1, 1, 1, 2, 3])):
            mutate(proto)
        content = bytearray(proto.SerializeToString())
        if self.random() < 0.15:
            start = self.randrange(len(content))
            content[start : start + self.choice([1, 1, 1, 5, 10**9])] = self.randbytes(1)
        return bytes(content)

    def any_field(self, proto):
        message = self.choice(list(_messages(proto)))
        field = self.choice([one for one in message.DESCRIPTOR.fields if one.message_type is None])
        value = {
            field.TYPE_STRING: self.choice(["", "x", "y", *WORDS.split()]),
            field.TYPE_BYTES: self.randbytes(self.choice([0, 3, 4, 8])),
            field.TYPE_FLOAT: self.choice(FLOATS),
            field.TYPE_ENUM: self.randrange(2),
        }.get(field.type, self.integer())
        try:
            if hasattr(values := getattr(message, field.name), "append"):
                values.append(value)
            else:
                setattr(message, field.name, value)
        except ValueError:  # It is out of the field's range.
            message.Clear()

    def attribute(self, proto):
        node = self.choice(proto.graph.node or [onnx.NodeProto()])
        known = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else {}
        if not known:
            return self.tensor(proto)
        name = self.choice(sorted(known))
        old = next((one for one in node.attribute if one.name == name), None)
        new = onnx.AttributeProto(name=name, type=int(known[name].type))
        if new.type == new.INTS:
            new.ints[:] = old.ints if old and old.ints else [1] * self.choice([1, 2, 2, 4])
            new.ints[self.randrange(len(new.ints))] = self.integer()
        elif new.type == new.INT:
            new.i = self.integer()
        elif new.type == new.FLOAT:
            new.f = self.choice(FLOATS)
        elif new.type == new.STRING:
            new.s = self.choice(WORDS.split()).encode()
        return (old or node.attribute.add()).CopyFrom(new)

    def tensor(self, proto):
        tensor = self.choice(proto.graph.initializer or [onnx.TensorProto()])
        dtype = self.choice([tensor.data_type] * 9 + [self.randrange(1, 14)])
        if dtype not in range(1, 14) or dtype == tensor.STRING or len(tensor.dims) > 8:
            return
        shape = [min(max(extent, 0), 9) for extent in tensor.dims]
        if self.random() < 0.3:
            shape = self.choices([0, 1, 2, 3], k=self.randrange(5))
        values = np.ones(shape, helper.tensor_dtype_to_np_dtype(dtype))
        pick = (lambda: self.choice(FLOATS)) if values.dtype.kind == "f" else self.integer
        with np.errstate(all="ignore"):
            for _ in range(self.randint(1, 2) * bool(values.size)):
                values.flat[self.randrange(values.size)] = np.array(pick()).astype(values.dtype)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))

    def shape(self, proto):
        field = self.choice(proto.graph.input or [onnx.ValueInfoProto()])
        dimensions = field.type.tensor_type.shape.dim
        if dimensions and self.random() < 0.7:
            self.choice(dimensions).dim_value = self.integer()
        elif dimensions and self.random() < 0.5:
            del dimensions[self.randrange(len(dimensions)) :]
        else:
            dimensions.add(dim_value=self.choice(SMALL))

    def node(self, proto):
        node = self.choice(proto.graph.node or [onnx.NodeProto()])
        names = ["", *(name for one in proto.graph.node for name in (*one.input, *one.output))]
        match self.randrange(4):
            case 0:
                node.op_type = self.choice(sorted(hal.device("reference").registry.onnx_rules))[1]
                del node.attribute[:]
            case 1 if node.input:
                node.input[self.randrange(len(node.input))] = self.choice(names)
            case 2:
                self.choice([node.input, node.output]).append(self.choice([*names, "new"]))
            case _:
                self.choice(proto.opset_import).version = self.randrange(1, 27)


def _messages(message):
    if any(field.message_type is None for field in message.DESCRIPTOR.fields):
        yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _messages(child)


def outcome(content, feeds, device):
    try:
        with hal.load(content, device) as function:
            inputs = {}
            for field in function.inputs:
                shape = [one if isinstance(one, int) else 2 for one in field.shape or ()]
                if math.prod(shape) > 10**6:
                    return "loaded"
                with np.errstate(all="ignore"):
                    values = np.asarray(feeds.get(field.name, 1)).astype(field.dtype)
                inputs[field.name] = np.resize(values, shape)
            function.evaluate(inputs)
    except hal.DeviceError:  # This is how a rule's or a kernel's own fault comes out.
        raise
    except hal.HalError as error:
        return type(error).__name__
    return "evaluated"


def main(spec, first, count):
    device, kinds, outcomes = hal.device(spec), originals(), collections.Counter()
    cap_memory()
    warnings.simplefilter("error")
    faulthandler.enable()
    for seed in range(int(first), int(first) + int(count)):
        mutator = Mutator(seed)
        original, feeds = mutator.choice(mutator.choice(kinds))
        content = mutator.mutant(original, feeds)
        print(f"seed {seed}", file=sys.stderr, flush=True)  # The last line tells what crashed.
        faulthandler.dump_traceback_later(SECONDS_FOR_EACH, exit=True)
        try:
            outcomes[outcome(content, feeds, device)] += 1
        except Exception:
            outcomes[f"seed {seed}: {traceback.format_exc(limit=-3)}"] += 1
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
