"""Say when speech starts and stops in a stream of 16-bit samples at 16 kHz.

ffmpeg -i talk.mp3 -ac 1 -ar 16000 -f s16le - | python examples/voice.py silero_vad.onnx

The model is in the `silero-vad` package.
"""

import sys

import numpy as np

import hal

RATE, STEP, CONTEXT = 16_000, 512, 64
STARTS, STOPS = 0.5, 0.35


def main(model: str) -> None:
    detector = hal.load(model, state={"stateN": "state"})
    detector.reset({"state": np.zeros((2, 1, 128), np.float32)})
    window, is_speech, heard = np.zeros(CONTEXT, np.float32), False, 0
    while len(chunk := sys.stdin.buffer.read(2 * STEP)) == 2 * STEP:
        samples = np.frombuffer(chunk, "<i2") / np.float32(2**15)
        window = np.concatenate([window[-CONTEXT:], samples])
        chance = detector.evaluate({"input": window[None], "sr": RATE})["output"].item()
        if is_speech != (chance > (STOPS if is_speech else STARTS)):
            is_speech = not is_speech
            print(f"{heard / RATE:.2f} s: {'speech' if is_speech else 'silence'}", flush=True)
        heard += STEP


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
