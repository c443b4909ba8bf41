"""The operators of ai.onnx.ml, in which scikit-learn's models are written, held to ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import narrowcast
from single_nodes import ML, Node, Weight
from support import assert_close, command, convert, error_in_peer, normal, peer, run

X = normal(5, 4)
COUNTS = np.random.default_rng(0).integers(-1, 4, (5, 4))
GAPS = np.where(COUNTS == 0, np.nan, X)


def node(op, *operands, **attributes):
    return Node(op, *operands, domain=ML, **attributes)


def floats(count, seed=0, scale=1.0):
    return normal(count, seed=seed, scale=scale).tolist()


def classifier(x, labels, scores, transform="NONE"):
    return node(
        "LinearClassifier",
        x,
        outputs="label,z",
        classlabels_ints=labels,
        coefficients=floats(4 * scores),
        intercepts=floats(scores, 1),
        post_transform=transform,
    )


def regressor(x, targets, transform="NONE", **attributes):
    attributes = {"coefficients": floats(4 * targets)} | attributes
    return node("LinearRegressor", x, targets=targets, post_transform=transform, **attributes)


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")
CASES = {
    "columns": node("ArrayFeatureExtractor", X, Weight([3, 0])),
    "one column": node("ArrayFeatureExtractor", COUNTS, Weight(2)),
    "labels by index": node("ArrayFeatureExtractor", Weight([3, 5, 9]), [[2], [0], [0], [1]]),
    "last of three axes": node("ArrayFeatureExtractor", normal(2, 3, 4), [1, 1]),
    "binarizer": node("Binarizer", X, threshold=0.3),
    "vectorizer": node("FeatureVectorizer", X, X[:, :2], X[:, 1:], inputdimensions=[4, 3, 2]),
    "vectorizer of integers": node("FeatureVectorizer", COUNTS[0], inputdimensions=[4]),
    "imputer": node("Imputer", GAPS, imputed_value_floats=floats(4), replaced_value_float=np.nan),
    "imputer of a mark": node(
        "Imputer", COUNTS.astype(np.float32), imputed_value_floats=[7.0], replaced_value_float=-1.0
    ),
    "imputer of integers": node("Imputer", COUNTS, imputed_value_int64s=[5, 6, 7, 8]),
    "labels": node("LabelEncoder", COUNTS, keys_int64s=[3, 0, 1], values_int64s=[2**60 + 1, 4, 5]),
    "labels to floats": node(
        "LabelEncoder", COUNTS, keys_int64s=[2], values_floats=[0.5], default_float=9.0
    ),
    "labels with NaN": node(
        "LabelEncoder", GAPS, keys_floats=[float(X[0, 0]), np.nan], values_int64s=[1, 2]
    ),
    "labels as tensors": node(
        "LabelEncoder",
        COUNTS,
        keys_tensor=tensor([1, 2], np.int64),
        values_tensor=tensor([0.1, 0.2], np.float64),
        default_tensor=tensor([7], np.float64),
    ),
    **{f"classifier {name}": classifier(X, [3, 5, 9], 3, name) for name in TRANSFORMS},
    **{f"one score {name}": classifier(X, [4, 7], 1, name) for name in TRANSFORMS},
    "classifier of integers": classifier(COUNTS, [3, 5], 2, "LOGISTIC"),
    "classifier of a vector": classifier(X[0], [3, 5, 9], 3),
    **{f"regressor {name}": regressor(X, 3, name, intercepts=floats(3)) for name in TRANSFORMS},
    **{f"one target {name}": regressor(X, 1, name) for name in TRANSFORMS},
    "zero scores": regressor(X, 3, "SOFTMAX_ZERO", coefficients=[0.0] * 4 + floats(8)),
    "probit": regressor(X, 2, "PROBIT", coefficients=floats(8, scale=0.02), intercepts=[0.2, 0.8]),
    **{
        f"normalizer {norm}": node("Normalizer", np.vstack([X, 0 * X, -abs(X)]), norm=norm)
        for norm in ("MAX", "L1", "L2")
    },
    "normalizer of integers": node("Normalizer", COUNTS[0], norm="L1"),
    "one hot": node("OneHotEncoder", COUNTS, cats_int64s=[3, 0, 1]),
    "one hot of floats": node("OneHotEncoder", X * 2, cats_int64s=[-1, 0, 1]),
    "one hot of known values": node("OneHotEncoder", COUNTS, cats_int64s=range(-1, 4), zeros=0),
    "scaler": node("Scaler", X, offset=floats(4), scale=floats(4, 1)),
    "scaler of integers": node("Scaler", COUNTS, offset=[0.5], scale=[3.0]),
    "scaler of doubles": node("Scaler", X.astype(float) + 2**30, offset=[2.0**30], scale=[3.0]),
}


@pytest.mark.parametrize("case", CASES)
def test_result(case):
    CASES[case].check()
    CASES[case].check_written()


def test_no_operator_is_left_out():
    listed = {name for name in command("operators").stdout.split() if name.startswith(ML)}
    assert {f"{ML}.{case.node.op_type}" for case in CASES.values()} == listed


def test_the_default_domain_need_not_be_listed():
    model = CASES["scaler"].model()
    del model.opset_import[0]
    assert_close(run(model, {"x0": X}), CASES["scaler"].peer())


def pipeline(last="", outputs="int64[N] label, float[N, 10] p"):
    """A scaler and a logistic regression, as skl2onnx writes them."""
    listed = {name: floats(size, seed) for seed, (name, size) in enumerate(SIZES.items())}
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["{ML}": 1, "": 22, "": 22]>
        g (float[N, 128] x) => ({outputs}) {{
            scaled = {ML}.Scaler<offset = {listed["offset"]}, scale = {[0.1] * 128}>(x)
            label, raw = {ML}.LinearClassifier<
                classlabels_ints = {list(range(10, 20))}, coefficients = {listed["weights"]},
                intercepts = {listed["bias"]}, post_transform = "SOFTMAX">(scaled)
            p = {ML}.Normalizer<norm = "L1">(raw)
            {last}
        }}""")


SIZES = {"offset": 128, "weights": 1280, "bias": 10}


@pytest.mark.parametrize("to", ["fp16", "int8"])
def test_a_pipeline_is_narrowed_into_standard_onnx(to, tmp_path):
    model = pipeline(outputs="float[N, 10] p")
    samples = [{"x": x} for x in normal(48, 8, 128)]
    _, narrowed = convert(model, samples[:32], tmp_path, to=to, budget=0.05)
    assert [opset.domain for opset in narrowed.opset_import] == [""]
    [weights] = (x for x in narrowed.graph.initializer if np.prod(x.dims) == 1280)
    assert numpy_helper.to_array(weights).itemsize == {"fp16": 2, "int8": 1}[to]
    assert error_in_peer(model, narrowed, samples[32:]) < 0.05


def test_an_output_that_is_declared_wrongly_is_written_validly(tmp_path):
    """As skl2onnx declares a binary RidgeClassifier's scores."""
    model = pipeline(f"one = Constant<value_int = 1>() y = {ML}.ArrayFeatureExtractor(p, one)")
    model.graph.output[1].name = "y"
    _, narrowed = convert(model, [{"x": x} for x in normal(32, 8, 128)], tmp_path, budget=0.2)
    assert narrowed.graph.output[1].type.tensor_type.shape.dim[1].dim_value != 10


def test_a_map_is_refused_with_advice():
    model = pipeline(f"m = {ML}.ZipMap<classlabels_int64s = {list(range(10))}>(p)", "m")
    assert len(peer(model).run(None, {"x": normal(2, 128)})[0]) == 2
    with pytest.raises(narrowcast.Error, match=r"ZipMap.*options=\{'zipmap': False\}"):
        run(model, {})


def test_text_labels_are_refused_with_advice():
    model = node(
        "LinearClassifier", X, outputs="y,z", classlabels_strings=["a"], coefficients=floats(4)
    ).model()
    model.graph.output[0].type.CopyFrom(helper.make_tensor_type_proto(onnx.TensorProto.STRING, [5]))
    with pytest.raises(narrowcast.Error, match=r"'y' holds strings.*integer labels"):
        run(model, {})


REFUSALS = {
    "known category, but one is -1": node("OneHotEncoder", [0, -1], cats_int64s=[0], zeros=0),
    "features and of offset must be equal": node("Scaler", X, offset=floats(3), scale=floats(3)),
    "7 coefficients cannot make 2 scores": regressor(X, 2, coefficients=floats(7)),
    "labels and of scores must be equal": classifier(X, [1, 2], 3),
    "one score needs two labels": classifier(X, [4], 1),
    "keys and of values": node("LabelEncoder", COUNTS, keys_int64s=[1], values_int64s=[1, 2]),
    "imputed_value_floats is missing": node("Imputer", X, imputed_value_int64s=[1]),
    "TreeEnsembleRegressor.*not supported": node("TreeEnsembleRegressor", X),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises(narrowcast.Error, match=message):
        REFUSALS[message].run()
