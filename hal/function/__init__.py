"""From an ONNX file to a function: model, graph, passes, plan."""
