"""The weights of a large file stay in it until they are needed, and nothing else shows that."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import trtmend
from support import floats, parse
from trtmend.model import files, storage
from trtmend.model.scratch import Scratch


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "SKIMMED_BYTES", 1 << 16)
    model = parse("(float[2,256] x) => (float[2,256] y) { a = MatMul(x, w) b = Add(a, bias) y = LogSoftmax(b) }")
    weights = {"w": floats(256, 256) / np.float32(16), "bias": floats(256)}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    model.graph.initializer[0].doc_string, model.doc_string = "after the data", "before the graph"
    model.metadata_props.add(key="after", value="the graph")
    onnx.save(model, tmp_path / "model.onnx")
    return model, tmp_path / "model.onnx"


def test_it_reads_as_the_whole_file_does(saved):
    model, path = saved
    loaded = files.load(path)
    assert loaded.proto.ByteSize() < 4096 and loaded.whole.proto == model


@pytest.mark.parametrize("precision", [None, "float16", "bfloat16"])
def test_the_result_is_one_file_and_outlives_the_original(saved, tmp_path, precision):
    model, path = saved
    report = trtmend.rewrite(path, tmp_path / "out.onnx", precision=precision)
    path.unlink()
    assert [each.name for each in tmp_path.iterdir()] == ["out.onnx"]
    assert report.model == onnx.load(tmp_path / "out.onnx") == trtmend.rewrite(model, precision=precision).model
    assert report.onnx_comparison.status == report.network_comparison.status == "passed"


def test_models_share_one_temporary_copy_of_the_weights(saved):
    loaded = files.load(saved[1])
    with Scratch() as scratch:
        paths = [scratch.written(loaded), scratch.written(loaded)]
        assert sum(path.stat().st_size for path in scratch.folder.iterdir()) < 1.2 * storage.bytes_in(loaded.proto)
        assert all(
            onnx.load(path).graph.initializer[0].raw_data == saved[0].graph.initializer[0].raw_data for path in paths
        )


@pytest.mark.parametrize("kept", [0.5, 0.999, -1])
def test_a_file_that_is_cut_off_is_refused(saved, kept):
    content = saved[1].read_bytes()
    saved[1].write_bytes(content[: int(kept * len(content)) if kept > 0 else kept])
    with pytest.raises(trtmend.UsageError, match="cut off"):
        files.load(saved[1])
