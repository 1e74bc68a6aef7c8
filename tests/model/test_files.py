"""Bad input, external data, and outputs that appear whole or not at all."""

import errno
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import trtmend
from support import assert_equal_on, floats, parse
from trtmend.model import storage

DYNAMIC = parse("(float[N,3] x, bool flag) => (float[N,3] y) { y = Relu(x) }")


def weighted():
    model = parse("(uint8[1,64] u) => (float[1,64] y) { s = Mul(u, u) x = Cast<to=1>(s) y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(floats(64, 64), "w"))
    return model


def save_external(path, location="weights.bin"):
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(weighted(), path, save_as_external_data=True, location=location)


def assert_refused(outcome, cause):
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (2, "", 1), outcome
    assert cause in outcome.err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (weighted().SerializeToString()[:5000], "cut off"),
        (weighted().SerializeToString()[:2], "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS"),
        (b"PK\x03\x04archive/data.pkl", "PyTorch"),
        (b"\x80\x02\x8a\nl\xfc", "PyTorch"),
        (b"<!DOCTYPE html><html>404</html>", "not an ONNX model"),
        (parse("(float x) => (float y) { y = Relu(ghost) }").SerializeToString(), "ghost"),
        (parse("(float x) => (float y) { y = Add(x, z) z = Neg(y) }").SerializeToString(), "cycle"),
        (parse("(float x) => (float y) { y = Add(x) }").SerializeToString(), "1 inputs"),
        (parse("(float[2] x) => (float[2] y) { y = Cast(x) }").SerializeToString(), "'to'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_model_gets_one_line(cli, content, cause):
    if content is not None:
        Path("bad.onnx").write_bytes(content)
    Path("out.onnx").write_text("earlier")
    assert_refused(cli("rewrite", "bad.onnx", "-o", "out.onnx"), cause)
    assert Path("out.onnx").read_text() == "earlier"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--shapes z:1x3", "the inputs are: x, flag"),
        ("--shapes x:1x3x3", "rank"),
        ("--shapes x:1x4", "fixed at 3"),
        ("--shapes x:-1x3", "negative"),
        ("--shapes x", "write it as"),
        ("--min-shapes x:4x3 --max-shapes x:2x3", "above"),
        ("--dim batch=1:2:4", "they are: N"),
        ("--dim N=4:2:8", "above"),
        ("--set flag=maybe", "write it as"),
        ("--set flag=2", "does not fit"),
        ("--split-on x", "one value"),
        ("--plugins Blur", "choose from"),
        ("--backend cuda", "choose from"),
        ("--fp16 --bf16", "one of"),
        ("--dim N=1 --target-gpu sm1", "choose from"),
        ("--report model.onnx", "input file"),
        ("--report out.onnx", "two different files"),
    ],
)
def test_a_bad_flag_gets_one_line(cli, flags, cause):
    assert_refused(cli("rewrite", DYNAMIC, "-o", "out.onnx", *flags.split()), cause)


def test_the_input_is_never_the_output(cli):
    save_external("model.onnx", "out.onnx.data")
    Path("link.onnx").symlink_to("model.onnx")
    for output in ("model.onnx", "./link.onnx", "out.onnx", "out.onnx.data"):
        assert_refused(cli("rewrite", "model.onnx", "-o", output), "is an input file")
    assert_refused(cli("rewrite", "model.onnx", "-o", "missing/out.onnx"), "does not exist")


@pytest.mark.parametrize("interruption", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_interrupted_write_leaves_the_earlier_output(cli, monkeypatch, interruption):
    def write_half(path, content):
        path.write_text("half")
        raise interruption

    onnx.save(weighted(), "model.onnx")
    Path("out.onnx").write_text("earlier")
    monkeypatch.setattr(Path, "write_bytes", write_half)
    assert cli("rewrite", "model.onnx", "-o", "out.onnx", "--no-verify").code in (2, 130)
    assert Path("out.onnx").read_text() == "earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["model.onnx", "out.onnx"]


def test_external_data_goes_in_and_out_of_a_hugging_face_cache(cli):
    save_external("blobs/model.onnx")
    folder = Path("снимок 模型")
    folder.mkdir()
    for name in ("model.onnx", "weights.bin"):
        Path("blobs", name).rename(f"blobs/hash-{name}")
        (folder / name).symlink_to(f"../blobs/hash-{name}")
    assert cli("convert", folder / "model.onnx", "-o", "out.engine", "--save-onnx", "résultat.onnx").code == 0
    assert Path("résultat.onnx").stat().st_size < 8000 < Path("résultat.onnx.data").stat().st_size
    assert_equal_on(weighted(), onnx.load("résultat.onnx"), {"u": np.arange(64)[None]})
    assert cli("compare", folder / "model.onnx", "résultat.onnx").code == 0
    assert_equal_on(weighted(), trtmend.rewrite(folder / "model.onnx").model, {"u": np.arange(64)[None]})


def test_weights_that_no_rule_reads_are_not_loaded(tmp_path, monkeypatch):
    save_external(tmp_path / "model.onnx")
    monkeypatch.setattr(storage, "internalise", lambda *_: pytest.fail("a weight was loaded"))
    assert trtmend.rewrite(tmp_path / "model.onnx", tmp_path / "out.onnx", verify=False).findings


def test_a_model_too_large_for_one_file_gets_a_data_file(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "PROTOBUF_LIMIT", 10_000)
    trtmend.rewrite(weighted(), tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx.data").stat().st_size == 64 * 64 * 4


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("../weights.bin", "outside"),
        ("a/../../weights.bin", "outside"),
        ("/weights.bin", "outside"),
        ("gone.bin", "missing"),
        ("short.bin", "cut off"),
    ],
)
def test_bad_external_data_is_refused(cli, location, cause):
    save_external("folder/model.onnx")
    Path("folder/weights.bin").rename("weights.bin")
    Path("folder/short.bin").write_bytes(bytes(100))
    model = onnx.load("folder/model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    Path("folder/model.onnx").write_bytes(model.SerializeToString())
    assert_refused(cli("check", "folder/model.onnx"), cause)


@pytest.mark.parametrize(("depth", "accepted"), [(30, True), (31, False), (200, False)])
def test_nesting_has_a_limit(depth, accepted):
    model = parse("(bool c, float[2] x) => (float[2] y0) { }")
    graph = model.graph
    for level in range(1, depth + 1):
        node = graph.node.add(op_type="If", input=["c"], output=[f"y{level - 1}"])
        for name, result in (("else_branch", f"e{level}"), ("then_branch", f"y{level}")):
            graph = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            graph.output.append(helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, [2]))
        node.attribute[0].g.node.add(op_type="Neg", input=["x"], output=[f"e{level}"])
    graph.node.add(op_type="Relu", input=["x"], output=[f"y{depth}"])
    if accepted:
        assert trtmend.check(model, verify=False)
    else:
        with pytest.raises(trtmend.UsageError, match="nested"):
            trtmend.check(model, verify=False)


SQUARE = (
    "(uint8[2] x) => (float[2] y) <float third = {0.33333334}> { s = Mul(x, x) f = Cast<to=1>(s) y = Mul(f, third) }"
)


def test_a_text_output_is_text(cli):
    assert cli("rewrite", parse(SQUARE), "-o", "out.onnxtxt").code == 0
    assert Path("out.onnxtxt").read_text().startswith("<")
    assert cli("compare", "model.onnx", "out.onnxtxt", "--atol=0", "--rtol=0").code == 0


def test_a_link_or_a_device_as_the_output_stays(cli):
    Path("store").mkdir()
    Path("link.onnx").symlink_to("store/real.onnx")
    assert cli("rewrite", parse(SQUARE), "-o", "link.onnx", "--no-verify").code == 0
    assert Path("link.onnx").is_symlink() and onnx.load("store/real.onnx").graph.node

    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert cli("rewrite", "model.onnx", "-o", "pipe", "--no-verify").code == 0
    assert Path("pipe").is_fifo() and os.read(reader, 1 << 16) == Path("link.onnx").read_bytes()
    os.close(reader)


def test_a_latin_1_name_in_the_model_is_named(cli):
    content = parse(SQUARE.replace("third", "th_rd")).SerializeToString()
    Path("model.onnx").write_bytes(content.replace(b"th_rd", "th\u00efrd".encode("latin-1")))
    outcome = cli("check", "model.onnx")
    assert outcome.code == 2 and "not UTF-8" in outcome.err and "\\xef" in outcome.err


def test_a_latin_1_file_name_works(cli):
    name = os.fsdecode("mod\u00e8le.onnx".encode("latin-1"))
    Path(name).write_bytes(parse("(float[2] x) => (float[2] y) { y = Relu(x) }").SerializeToString())
    reports = ["--report", "r.json", "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html"]
    assert cli("convert", name, "-o", f"{name}.engine", *reports).code == 0
