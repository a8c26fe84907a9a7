"""Continue a text with a language model. Its keys and values stay on the device, and grow there.

optimum-cli export onnx -m HuggingFaceTB/SmolLM2-135M-Instruct --task text-generation-with-past smol
python examples/generate.py smol/model.onnx smol/tokenizer.json "Gravity is"

It needs the `tokenizers` package.
"""

import itertools
import sys
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import hal


def load(path: str, device: hal.Device | None = None) -> hal.Function:
    names = [output.name for output in onnx.load(path, load_external_data=False).graph.output]
    cache = {name: name.replace("present", "past_key_values") for name in names[1:]}
    return hal.load(path, device, state=cache)


def greedy(decoder: hal.Function, tokens: Sequence[int]) -> Iterator[int]:
    decoder.reset()
    seen = 0
    while True:
        positions = np.arange(seen, seen := seen + len(tokens))
        inputs = {
            "input_ids": [tokens],
            "position_ids": positions[None],
            "attention_mask": np.ones((1, seen), np.int64),
        }
        logits = decoder.evaluate(inputs, outputs=["logits"])["logits"]
        yield (token := int(logits[0, -1].argmax()))
        tokens = [token]


def main(model: str, vocabulary: str, prompt: str) -> None:
    tokenizer, stream = Tokenizer.from_file(vocabulary), DecodeStream(skip_special_tokens=True)
    print(prompt, end="")
    for token in itertools.islice(greedy(load(model), tokenizer.encode(prompt).ids), 64):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
