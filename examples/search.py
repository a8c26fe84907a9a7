"""Print the lines of a file that are nearest in meaning to a question.

hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx tokenizer.json --local-dir minilm
python examples/search.py minilm/onnx/model.onnx minilm/tokenizer.json notes.txt "What did we eat?"

It needs the `tokenizers` package.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import hal

BATCH = 32


def embed(encoder: hal.Function, tokenizer: Tokenizer, texts: list[str]) -> NDArray[np.float32]:
    """A unit vector for each text: the direction of its tokens' mean."""
    rows = tokenizer.encode_batch(texts)
    mask = np.array([row.attention_mask for row in rows])
    inputs = {"input_ids": [row.ids for row in rows], "attention_mask": mask}
    states = encoder.evaluate({**inputs, "token_type_ids": 0 * mask})["last_hidden_state"]
    sums: NDArray[np.float32] = states.sum(1, where=mask[..., None] > 0)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main(model: str, vocabulary: str, notes: str, question: str) -> None:
    encoder, tokenizer = hal.load(model), Tokenizer.from_file(vocabulary)
    tokenizer.enable_padding()  # To each batch's own longest text, which compiles nothing new.
    texts = [question, *filter(None, Path(notes).read_text("utf-8-sig").splitlines())]
    batches = (texts[start : start + BATCH] for start in range(0, len(texts), BATCH))
    vectors = np.concatenate([embed(encoder, tokenizer, batch) for batch in batches])
    for score, line in sorted(zip(vectors[1:] @ vectors[0], texts[1:], strict=True))[:-4:-1]:
        print(f"{score:.2f} {line}")


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
