"""A token of SmolLM2 with 4 bits, beside llama.cpp at Q4_0 and the limit that memory sets.

python -m benchmarks.llama_cpp FOLDER [--threads N] [--rounds N]

`llama-quantize` and `llama-bench` must be on the path. llama.cpp times itself, in its own process.
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

import hal
from benchmarks import zoo
from benchmarks.deployed import PROMPT, TOKENS, with_state, writing
from benchmarks.timing import take_turn


def _quantised(folder: Path) -> Path:
    """It is for timing alone: it has no vocabulary, and its rotary pairs are not reordered."""
    if (path := folder / "smollm2-q4_0.gguf").exists():
        return path
    stated = Path(hf_hub_download(zoo.LANGUAGE_MODEL, "config.json")).read_text()
    config = SimpleNamespace(**json.loads(stated))
    writer = gguf.GGUFWriter(floats := path.with_suffix(""), "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in load_file(hf_hub_download(zoo.LANGUAGE_MODEL, "model.safetensors")).items():
        writer.add_tensor(names.get_name(name, [".weight"]), weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    # Otherwise the last layer would keep 8 bits, where the ONNX file has 4.
    subprocess.run(
        ["llama-quantize", "--pure", floats, path, "Q4_0"], check=True, capture_output=True
    )
    floats.unlink()
    return path


def _theirs(path: Path, threads: int) -> float:
    options = f"-p 0 -d {PROMPT} -n {TOKENS} -r 1 -t {threads} -o json".split()
    report = subprocess.check_output(
        ["llama-bench", "-m", path, *options], stderr=subprocess.DEVNULL
    )
    return float(json.loads(report)[0]["avg_ns"]) / 1e9 / TOKENS


def _bytes_per_token(path: Path) -> int:
    graph = onnx.load(path).graph
    read = {name for node in graph.node if node.op_type == "MatMulNBits" for name in node.input}
    return sum(onnx.numpy_helper.to_array(x).nbytes for x in graph.initializer if x.name in read)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=11)
    arguments = parser.parse_args()
    os.environ["HAL_NUM_THREADS"] = str(arguments.threads)
    path, theirs = zoo.model("smollm2-4bit", arguments.folder), _quantised(arguments.folder)
    function, words = hal.load(path, "cpu", state=zoo.CACHE), zoo.tokens(1, PROMPT + TOKENS)
    prepare, nbytes = writing(with_state(function), words["input_ids"]), _bytes_per_token(path)
    # A matrix of weights that no cache holds, times a vector, is the quickest read that we know.
    matrix = function.device.tensor(np.ones((1024, 1 << 17), np.float32)).freeze()
    read = function.device.kernel("matmul", matrix[:1, :1024], matrix)
    prepare()()

    def ours() -> float:
        write, start = prepare(), time.perf_counter()
        write()
        return (time.perf_counter() - start) / TOKENS

    rounds = np.array(
        [
            (
                ours(),
                _theirs(theirs, arguments.threads),
                take_turn(read.run) * nbytes / matrix.nbytes,
            )
            for _ in range(arguments.rounds)
        ]
    )
    names = ("hal", "llama.cpp", f"reading {nbytes / 1e6:.0f} MB")
    for name, seconds in zip(names, rounds.T, strict=True):
        print(
            f"{name}: {np.median(seconds) * 1e3:.2f} ms, {np.median(seconds / rounds[:, 0]):.2f}x"
        )


if __name__ == "__main__":
    main()
