import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from hal.cli import main
from models import model, node

COLOURS = ["red", "grün", "blue"]
BY_INDEX = {"2": "blue", "0": "red", "1": "grün"}
BY_NAME = {"blue": 2, "grün": 1, "red": 0}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HAL_DEVICE", "reference")
    onnx.save(model([node("Relu", "x")], {"x": [1, 3]}), "relu.onnx")
    np.save("x.npy", [[3.0, 2.0, 1.0]])

    def with_labels(text):
        Path("labels").write_text(text, "utf-8")
        return main(["run", "relu.onnx", "--input", "x.npy", "--labels", "labels", "--json"])

    return with_labels


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ('["red",\n"grün",\n"blue"]\n', COLOURS),
        (json.dumps(COLOURS), COLOURS),
        ("\ufeff\n" + json.dumps(COLOURS, indent=2).replace("\n", "\r\n"), COLOURS),
        (json.dumps(BY_INDEX), COLOURS),
        (json.dumps(BY_NAME), COLOURS),
        (json.dumps({"model_type": "vit", "id2label": BY_INDEX, "label2id": BY_NAME}), COLOURS),
        ("{0: 'red',\n 1: 'grün',\n 2: \"blue\"}", COLOURS),
        ('["red",\n"grün",\n"blue",]', COLOURS),
        ('{"0": ["n1", "a"], "1": ["n2", "b"], "2": ["n3", "c"]}', ["n1 a", "n2 b", "n3 c"]),
        ("[10,\n20,\n30]", ["10", "20", "30"]),
        ("[PAD]\n[UNK]\nthe", ["[PAD]", "[UNK]", "the"]),
        ("#\n//\n[UNK]", ["#", "//", "[UNK]"]),
        ("{\n|\n}", ["{", "|", "}"]),
    ],
)
def test_labels_are_read_as_people_save_them(run, capsys, text, labels):
    assert run(text) == 0
    ((top,),) = (one["top"] for one in json.loads(capsys.readouterr().out)["outputs"])
    assert [one["label"] for one in top] == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('["red",\n"green",\n"blue"', "labels: it begins as JSON, but is not valid"),
        ('{"name": "a"}\n{"name": "b"}\n{"name": "c"}', "it begins as JSON, but is not valid"),
        ('{"1": "a",\n"2": "b",\n"3": "c"}', "it has no label for class 0"),
        ('{"a": 0,\n"b": 1,\n"c": 1}', "it has no label for class 2"),
        ('{\n"model_type": "vit"\n}', 'under "id2label"'),
        ('["a",\nnull,\n"c"]', "a name or a list of names, not None"),
        ('[{"id": 0},\n{"id": 1},\n{"id": 2}]', "not {'id': 0}"),
        ('["a",\n"b"\n]', "has 2 names, but the model scores 3"),
        ('```json\n["a", "b", "c"]\n```', "text around its JSON"),
        ('// exported\n{"0": "a",\n"1": "b"}', "text around its JSON"),
        ('CLASSES = ["a",\n"b",\n"c"]', "text around its JSON"),
        ("[\n\n]", "it is empty"),
    ],
)
def test_other_json_is_refused_by_name(run, capsys, text, message):
    assert run(text) == 2
    assert message in capsys.readouterr().err
