"""narrowcast inside other programs: in ONNX Runtime's place, in pickles and in notebooks."""

import pickle
import tracemalloc
from html.parser import HTMLParser

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization import CalibrationDataReader

import narrowcast
from support import assert_close, build, mlp, mlp_samples, normal, save, session


def program(ort, model):
    ort.set_default_logger_severity(3)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [name for name in ort.get_available_providers() if name.startswith("CPU")]
    engine = ort.InferenceSession(model, sess_options=options, providers=providers)
    (port,), meta = engine.get_inputs(), engine.get_modelmeta()
    facts = [port.name, port.shape, port.type, engine.get_providers(), ort.get_device()]
    facts += [meta.producer_name, meta.graph_name, meta.custom_metadata_map]
    return facts, engine.run(["y"], {port.name: normal(3, 32)}, ort.RunOptions())


def test_a_program_for_onnx_runtime_needs_only_its_import_changed():
    model = mlp()
    model.producer_name = "maker"
    onnx.helper.set_model_props(model, {"names": "{0: 'cat'}"})
    ours, theirs = (program(ort, model.SerializeToString()) for ort in (narrowcast, onnxruntime))
    assert ours[0] == theirs[0]
    assert_close(ours[1], theirs[1])


def test_a_missing_provider_is_warned_of():
    with pytest.warns(UserWarning, match="CUDAExecutionProvider.*CPU"):
        narrowcast.InferenceSession(mlp(), None, [("CUDAExecutionProvider", {"device_id": 0})])


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDlpack])
@pytest.mark.parametrize("view", [np.asarray, np.transpose, lambda x: x[::-1, ::2]])
def test_inputs_are_not_copied(wrap, view):
    x = view(normal(1000, 1000))
    engine = session(build("y = ReduceMax<axes=[1]>(x)", "float[n, m] x"))
    tracemalloc.start()
    (y,) = engine.run(None, {"x": wrap(x)})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(y, x.max(1, keepdims=True))
    assert peak < x.nbytes / 10


def test_bf16_goes_in_and_out():
    x = normal(5).astype(ml_dtypes.bfloat16)
    (y,) = session(build("y = Neg(x)", "bfloat16[5] x")).run(None, {"x": x})
    np.testing.assert_array_equal(y, -x, strict=True)


class Reader(CalibrationDataReader):
    def __init__(self, samples):
        self.rest = iter(samples)

    def get_next(self):
        return next(self.rest, None)


@pytest.mark.parametrize(
    "source", [iter, Reader, lambda samples: [{"x": OnlyDlpack(s["x"])} for s in samples]]
)
def test_sources_of_samples(source):
    expected = narrowcast.convert(mlp(), mlp_samples(), to="int8")
    assert narrowcast.convert(mlp(), source(mlp_samples()), to="int8").error == expected.error


def test_a_repeat_of_a_held_out_sample_sets_no_range():
    samples = mlp_samples(16)
    twice = [sample for sample in samples for _ in range(2)]
    result = narrowcast.convert(mlp(), twice, to="int8", search_samples=16)
    assert "more for the ranges" not in str(result)
    assert "8 more" in str(narrowcast.convert(mlp(), mlp_samples(24), to="int8", search_samples=16))


def test_a_pickled_session_needs_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, feeds = save(mlp(), tmp_path / "mlp.onnx"), {"x": normal(3, 32)}
    engine = narrowcast.InferenceSession("mlp.onnx", mode="precise")
    monkeypatch.chdir("/")
    pickled = pickle.dumps(engine)
    path.unlink()
    expected = engine.run(None, feeds)[0]
    np.testing.assert_array_equal(pickle.loads(pickled).run(None, feeds)[0], expected, strict=True)
    with pytest.raises(narrowcast.Error, match="has changed"):
        pickle.dumps(engine)


class Page(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(result._repr_html_())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_a_notebook_shows_a_models_names_as_text():
    name = "<img src=x>"
    model = build("y = Mul(x, big)", "float[4] x", big=1e6)
    model.graph.node[0].output[0] = model.graph.output[0].name = name
    samples = [{"x": normal(4, seed=seed)} for seed in range(16)]
    page = Page(narrowcast.explain(model, samples=samples, as_format="fp16"))
    assert "img" not in page.tags
    assert all(text in page.text for text in (name, "overflow", "over the budget"))
    assert "within the budget" in Page(narrowcast.convert(mlp(), mlp_samples(), to="fp16")).text
