import os

import numpy as np
import onnx
import pytest

import hal
from models import model, node

X, W = np.float32([1, 2, 3]), np.float32([10, 20, 30])


def adder(**options):
    return model([node("Add", "x w")], {"x": [3]}, weights={"w": W}, **options)


@pytest.fixture
def run(device):
    def evaluate(source, **feeds):
        return hal.load(source, device).evaluate({"x": X, **feeds})["y"].tolist()

    return evaluate


@pytest.fixture
def external(tmp_path):
    """A model whose weights are in the file `weights` beside it."""
    path = tmp_path / "a földer" / "model.onnx"
    path.parent.mkdir()
    onnx.save(adder(), path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def test_model_is_a_path_bytes_or_a_proto(run, tmp_path):
    path, proto = tmp_path / "MODEL.ONNX", adder()
    path.write_bytes(proto.SerializeToString())
    for source in (path, str(path), path.read_bytes(), proto):
        assert run(source) == [11, 22, 33]
    assert proto == adder()


@pytest.mark.parametrize(
    "value", [{"value": onnx.numpy_helper.from_array(W)}, {"value_floats": W.tolist()}]
)
def test_weights_may_be_constant_nodes(run, value):
    nodes = [node("Constant", "", "w", **value), node("Add", "x w")]
    assert run(model(nodes, {"x": [3]})) == [11, 22, 33]


def test_initializer_listed_as_an_input_may_be_overridden_from_ir_4(run):
    new, old = (
        model([node("Add", "x w")], {"x": [3], "w": [3]}, weights={"w": W}, ir_version=version)
        for version in (4, 3)
    )
    assert [field.name for field in hal.load(new, "reference").inputs] == ["x"]
    assert run(new) == run(old) == [11, 22, 33]
    assert run(new, w=X) == [2, 4, 6]
    with pytest.raises(hal.ArgumentError, match="no input 'w'"):
        run(old, w=X)


@pytest.mark.parametrize(("spelling", "shown"), [("n", "n"), ("?", None), (-1, None), (None, None)])
def test_dynamic_extent_has_many_spellings_and_ties_no_sizes(device, spelling, shown):
    function = hal.load(model([node("Relu", "x")], {"x": [spelling, spelling]}), device)
    assert function.inputs == (hal.Field("x", np.dtype("float32"), (shown, shown)),)
    assert function.evaluate({"x": np.ones((2, 5), "float32")})["y"].shape == (2, 5)


def test_wrong_declared_output_and_unused_domain_are_ignored(run):
    proto = adder()
    proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [7, 7]))
    proto.opset_import.add(domain="com.example", version=1)
    assert run(proto) == [11, 22, 33]


def test_external_weights_are_read(run, external):
    assert run(external) == [11, 22, 33]


def test_attribute_may_be_external_and_the_domain_spelt_out(run, tmp_path):
    filled = node("ConstantOfShape", "shape", "w", value=onnx.numpy_helper.from_array(W[:1], "v"))
    nodes = [filled, node("Add", "x w", domain="ai.onnx")]
    onnx.save(
        model(nodes, {"x": [3]}, weights={"shape": [3]}),
        path := tmp_path / "model.onnx",
        save_as_external_data=True,
        convert_attribute=True,
        size_threshold=0,
    )
    assert run(path) == [11, 12, 13]


def test_external_weights_are_read_through_a_hugging_face_cache(run, external, tmp_path):
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate(sorted(external.parent.iterdir())):
        path.symlink_to(path.rename(tmp_path / "blobs" / str(number)))
    assert run(external) == [11, 22, 33]


@pytest.mark.parametrize("location", ["../outside", "{folder}/outside", "link", "up/outside"])
def test_external_weights_outside_the_folder_are_refused(run, external, tmp_path, location):
    (tmp_path / "outside").write_bytes(W.tobytes())
    external.with_name("link").symlink_to(tmp_path / "outside")
    external.with_name("up").symlink_to("..")
    proto = onnx.load(external, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location.format(folder=tmp_path)
    external.write_bytes(proto.SerializeToString())
    with pytest.raises(hal.ModelError, match="the model's folder"):
        run(external)


def test_external_weights_that_cannot_be_had_are_never_empty(run, external):
    with pytest.raises(hal.ModelError, match="load the model by its path"):
        run(external.read_bytes())
    external.with_name("weights").write_bytes(bytes(5))
    with pytest.raises(hal.ModelError, match="too short"):
        run(external)
    external.with_name("weights").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(hal.ModelError, match="weights: it is a Git LFS pointer"):
        run(external)
    external.with_name("weights").unlink()
    with pytest.raises(hal.ModelError, match="weights is missing"):
        run(external)
    external.with_name("weights").symlink_to("weights")
    with pytest.raises(hal.ModelError, match="symbolic links"):
        run(external)
    external.with_name("weights").unlink()
    os.mkfifo(external.with_name("weights"))
    with pytest.raises(hal.ModelError, match="not a plain file"):
        run(external)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (adder().SerializeToString()[:40], "damaged"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
    ],
)
def test_damaged_file_is_named(run, tmp_path, content, message):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(hal.ModelError, match=f"bad.onnx.*{message}"):
        run(tmp_path / "bad.onnx")


def test_missing_file_is_named(run, tmp_path):
    with pytest.raises(hal.FileError, match=r"none\.onnx: No such file"):
        run(tmp_path / "none.onnx")


def test_weights_of_the_wrong_length_are_named(run):
    proto = adder()
    proto.graph.initializer[0].raw_data = bytes(8)
    with pytest.raises(hal.ModelError, match='weights "w"'):
        run(proto)


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        ([node("Relu", "z")], hal.ModelError, 'reads "z", which nothing produces'),
        ([node("Relu", "x"), node("Relu", "x")], hal.ModelError, "already exists"),
        ([node("Relu", "x", "z")], hal.ModelError, 'output "y"'),
        ([node("Add", "x")], hal.ModelError, r"node number 0 \(Add\) is not valid"),
        ([node("MaxPool", "x", name="pool")], hal.ModelError, '"pool".*kernel_shape'),
        ([node("Flatten", "x", axis=3)], hal.BoundsError, r"\(Flatten\): axis 3"),
        ([node("Reshape", "x x")], hal.DTypeError, "shape must be integers"),
    ],
)
def test_faulty_graph_is_refused_at_load(nodes, error, message):
    with pytest.raises(error, match=message):
        hal.load(model(nodes, {"x": [3]}), "reference")


def test_all_unsupported_operators_are_listed_at_load():
    nodes = [node("StringSplit", "x", "a"), node("Odd", "a", "b"), node("Odd", "b", "c")]
    nodes += [node("Relu", "c", domain="com.example")]
    with pytest.raises(hal.UnsupportedError, match=r"Odd \(x2\), StringSplit \(x1\), com.exa"):
        hal.load(model(nodes, {"x": ["n"]}), "reference")


@pytest.mark.parametrize("opset", [6, 2**40])
def test_opset_of_unknown_meaning_is_refused(run, opset):
    with pytest.raises(hal.UnsupportedError, match=f"opset {opset}"):
        run(adder(opset=opset))


def test_output_of_another_dtype_than_declared_is_refused(run):
    proto = adder()
    proto.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    with pytest.raises(hal.ModelError, match="is float32, but is declared int64"):
        run(proto)


@pytest.mark.parametrize("name", [b"FEED", b"KEPT", b"MADE", b"LAST"])
def test_name_that_is_not_text_is_refused(run, name):
    nodes = [node("Add", "FEED KEPT", "MADE"), node("Relu", "MADE", "LAST")]
    content = model(nodes, {"FEED": [3]}, "LAST", {"KEPT": W}).SerializeToString()
    with pytest.raises(hal.ModelError, match="not text"):
        run(content.replace(name, b"\xff\xfe\xfd\xfc"))
