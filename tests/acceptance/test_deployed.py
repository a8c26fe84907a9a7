"""Transformers, speech and a language model against ONNX Runtime, and their examples."""

import io
import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import scipy.io.wavfile
import scipy.signal
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import hal
from programs import example

SIZES = {
    "silero": ("sound", (1,), (3, 8000)),
    "distilbert-dynamo": ("tokens", (1, 128), (3, 21)),
    "distilbert-torchscript": ("tokens", (1, 128), (3, 21)),
    "dinov2-dynamo": ("pixels", (1, 224), (2, 154)),
    "dinov2-torchscript": ("pixels", (1, 224), (2, 154)),
    "whisper-encoder": ("spectrogram", (1,), (2,)),
    "piper": ("phonemes", (40,), (91,)),
}


def assert_agrees(ours, theirs):
    assert ours.shape == theirs.shape
    distance = np.abs(ours - theirs).max() / np.abs(theirs).max()
    print(f"{ours.shape}: {distance:.1e}")
    assert distance <= 1e-3


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x != "silero")) for x in SIZES]
)
def test_model_agrees_at_two_sizes(compiling_device, zoo, fetched, name):
    path, (maker, *sizes) = fetched(name), SIZES[name]
    session = onnxruntime.InferenceSession(path)
    with hal.load(path, compiling_device) as function:
        for feeds in itertools.starmap(getattr(zoo, maker), sizes):
            for pair in zip(
                function.evaluate(feeds).values(), session.run(None, feeds), strict=True
            ):
                assert_agrees(*pair)


@pytest.mark.slow
def test_language_model_agrees_and_writes_the_same_text(compiling_device, zoo, fetched):
    path, generate = fetched("smollm2"), example("generate")
    session, chat = onnxruntime.InferenceSession(path), generate.Decoder(path, compiling_device)
    decoder = chat.model
    for batch, length in [(1, 128), (2, 19)]:
        decoder.reset()
        feeds = zoo.continuation(zoo.tokens(batch, length)["input_ids"], 0)
        theirs = session.run(None, feeds | zoo.empty_cache(batch))
        for pair in zip(decoder.evaluate(feeds).values(), theirs, strict=True):
            assert_agrees(*pair)

    tokenizer = Tokenizer.from_file(hf_hub_download(zoo.LANGUAGE_MODEL, "tokenizer.json"))
    prompt = tokenizer.encode("The history of the steam engine begins").ids
    text, cache, seen = list(prompt), zoo.empty_cache(), 0
    for _ in range(64):
        logits, *present = session.run(
            None, zoo.continuation(np.array([text[seen:]]), seen) | cache
        )
        cache, seen = dict(zip(cache, present, strict=True)), len(text)
        text.append(logits[0, -1].argmax())
    print(tokenizer.decode(text))
    decoder.reset()  # Its caches still have a batch of two.
    assert list(itertools.islice(chat.continuation(prompt, np.argmax), 64)) == text[len(prompt) :]
    again = chat.continuation(text[:30], np.argmax)  # Which truncates the caches.
    assert list(itertools.islice(again, 8)) == text[30:38]
    assert len(set(text)) > 20


@pytest.mark.slow
def test_chat_example_remembers_the_first_question(zoo, fetched, capsys, monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.StringIO("What is the capital of France?\nAnd of Italy?\n")
    )
    example("generate").main([str(fetched("smollm2")), zoo.LANGUAGE_MODEL, "--temperature=0"])
    _, first, second, _ = capsys.readouterr().out.split("> ")
    assert ("Paris" in first, "Rome" in second, "<|" in first) == (True, True, False)


@pytest.mark.slow
@pytest.mark.parametrize("beams", ["1", "3"])
def test_whisper_example_hears_a_synthetic_voice(beams, tmp_path, capsys):
    """The phonemes are those of espeak, by the numbers that Piper gives them."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model, settings = (hf_hub_download("rhasspy/piper-voices", voice + x) for x in ("", ".json"))
    numbers = json.loads(Path(settings).read_text("utf-8"))["phoneme_id_map"]
    phonemes = "^ɡʊd mˈɔːɹnɪŋ, hˌaʊ ɑːɹ juː tədˈeɪ?$"  # noqa: RUF001
    ids = [number for x in phonemes for number in (*numbers[x], 0)]
    sound = hal.load(model)([ids], [len(ids)], [0, 1, 0])
    scipy.io.wavfile.write(path := tmp_path / "speech.wav", 22_050, sound.ravel())
    example("transcribe").main([str(path), "--beams", beams])
    assert "how are you today" in capsys.readouterr().out.lower()


@pytest.mark.slow
def test_search_example_finds_a_line_with_no_word_in_common(tmp_path, capsys):
    lines = [*(f"Invoice {k} is overdue." for k in range(40)), "", "Supper was pasta and salad."]
    (notes := tmp_path / "notes.txt").write_text("\n".join(lines))
    example("search").main(notes, "What did we eat?")
    assert capsys.readouterr().out.splitlines()[0].endswith(lines[-1])


@pytest.mark.slow
def test_voice_example_hears_a_voice_after_a_second(zoo, fetched, checkout):
    (voice,) = hal.load(fetched("piper")).evaluate(zoo.phonemes(60)).values()
    samples = np.pad(scipy.signal.resample_poly(voice.ravel(), 16_000, 22_050), 16_000)
    command = [sys.executable, checkout / "examples/voice.py", fetched("silero")]
    printed = subprocess.check_output(command, input=(samples * 2**15).astype("<i2").tobytes())
    first, *_, last = printed.decode().splitlines()
    assert (first[:2], first[-6:], last[-7:]) == ("1.", "speech", "silence")
