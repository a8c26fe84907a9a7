"""Telling one model from another."""

import hashlib
import json

import numpy as np

from hal.importer.model import Model


def digest(model: Model) -> str:
    """Of the nodes and weights, however the file stores them. Recordings hold it."""

    def summary(value: object) -> object:
        if not isinstance(value, np.ndarray):
            return type(value).__name__
        little = np.ascontiguousarray(value, value.dtype.newbyteorder("<"))
        return [value.dtype.name, value.shape, hashlib.sha256(little.tobytes()).hexdigest()]

    nodes = [
        [node.rule.domain, node.rule.op_type, node.inputs, node.outputs, node.attributes]
        for node in model.nodes
    ]
    weights = {name: symbol.value for name, symbol in model.constants.items()}
    text = json.dumps([nodes, weights], sort_keys=True, default=summary)
    return hashlib.sha256(text.encode()).hexdigest()
