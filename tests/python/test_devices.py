"""The integer targets on this machine. tests/devices runs them on an emulated board."""

import json
import re
import subprocess
from functools import partial

import numpy as np
import pytest

import narrowcast
from device_networks import NETWORKS, Network, recurrent_weights, weights
from device_support import WIDTHS, Firmware, assert_same_bits, extreme_codes, options_for
from support import build, command, mlp, mlp_samples, normal, relative_error, save, save_samples

CHECKED = "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"


def error_on(firmware, run, samples):
    expected = firmware.stream(partial(firmware.original.run, None), samples)
    pairs = zip(
        zip(*firmware.stream(run, samples), strict=True), zip(*expected, strict=True), strict=True
    )
    return max(relative_error(*pair) for pair in pairs)


@pytest.mark.parametrize("widths", WIDTHS)
@pytest.mark.parametrize("name", NETWORKS)
def test_c_has_the_bits_of_tosa_and_keeps_the_budget(name, widths, tmp_path):
    network = NETWORKS[name]
    budget = 0.03 if widths == "int16" else 0.1
    options = options_for(network.model, widths) | {"budget": budget, "carry": network.carry}
    firmware = Firmware(network.model, network.samples(), tmp_path, **options)
    on_values, on_codes = firmware.on_host(*CHECKED if widths.startswith("int") else ["-O2"])
    fresh = network.samples(24, seed=1)
    assert error_on(firmware, on_values, fresh) <= budget
    codes = [*map(firmware.codes_of, fresh), *extreme_codes(firmware, fresh[0])]
    assert_same_bits(firmware.stream(on_codes, codes), firmware.stream(firmware.in_engine, codes))
    measured = narrowcast.InferenceSession(firmware.conversion.model)
    assert_same_bits(
        firmware.stream(on_values, fresh), firmware.stream(partial(measured.run, None), fresh)
    )


def random_layers(rng):
    """Convolutions, pools and residual sums of any geometry, which run a few lines at a time."""
    channels, lines, constants = int(rng.integers(1, 5)), [], {}
    shape = f"float[1, {channels}, {rng.integers(40, 70)}, {rng.integers(28, 40)}] t0"
    for i in range(4):
        kernel, stride, dilation = (rng.integers(1, top, 2) for top in (5, 3, 3))
        kind = rng.choice(["dense", "depthwise", "MaxPool", "AveragePool", "residual"])
        if kind.endswith("Pool"):
            dilation[:] = 1
        if i % 2 or kind == "residual":
            stride[:] = 1
        span = (kernel - 1) * dilation
        before = rng.integers(0, span + 1)
        after = span - before if kind == "residual" else rng.integers(0, span + 1)
        pads = [*before.tolist(), *after.tolist()]
        window = f"kernel_shape={kernel.tolist()}, strides={stride.tolist()}, pads={pads}"
        if kind.endswith("Pool"):
            lines.append(f"t{i + 1} = {kind}<{window}>(t{i})")
            continue
        groups = channels if kind == "depthwise" else 1
        filters = int(rng.integers(1, 10)) if kind == "dense" else channels
        constants[f"w{i}"] = weights(filters, channels // groups, *kernel)
        lines.append(
            f"c{i} = Conv<{window}, dilations={dilation.tolist()}, group={groups}>(t{i}, w{i})"
        )
        lines.append(f"t{i + 1} = " + (f"Add(t{i}, c{i})" if kind == "residual" else f"Tanh(c{i})"))
        channels = filters
    return Network(build(" ".join(lines) + " y = ReduceMax<axes=[3]>(t4)", shape, **constants))


@pytest.mark.parametrize("seed", range(16))
def test_lines_in_rings_give_the_same_bits(seed, tmp_path):
    network = random_layers(np.random.default_rng(seed))
    options = options_for(network.model, WIDTHS[seed % 4])
    firmware = Firmware(network.model, network.samples(16), tmp_path, budget=0.2, **options)
    assert "lines_kept = " in (tmp_path / "net.c").read_text()
    on_values, on_codes = firmware.on_host("-O1")
    codes = list(extreme_codes(firmware, network.samples(1)[0]))
    assert_same_bits(map(on_codes, codes), map(firmware.in_engine, codes))
    assert error_on(firmware, on_values, network.samples(4, seed=1)) <= 0.2


def test_a_long_row_and_a_deep_product_do_not_overflow(tmp_path):
    network = Network(
        build(
            "h = MatMul(x, w) y = Softmax(h)",
            "float[1, 3000] x",
            w=np.sign(normal(3000, 600)) / 100,
        )
    )
    firmware = Firmware(network.model, network.samples(16), tmp_path, to="int16", budget=0.05)
    _, on_codes = firmware.on_host(*CHECKED)
    worst = np.where(normal(3000, 600)[:, 0] > 0, 32767, -32768).astype(np.int16)[None]
    assert on_codes({"x": worst})[0].argmax() == 0
    assert_same_bits([on_codes({"x": worst})], [firmware.in_engine({"x": worst})])


def test_a_state_that_starts_at_zero_costs_no_precision(tmp_path):
    model = build(
        "y = LSTM<hidden_size=12>(x, w, r, b)", "float[1, 1, 10] x", **recurrent_weights(4)
    )
    network = Network(model)
    firmware = Firmware(model, network.samples(), tmp_path, to="int16", budget=0.02)
    assert error_on(firmware, firmware.on_host(*CHECKED)[0], network.samples(seed=1)) < 0.02


def test_a_saturating_function_spends_its_table_where_it_varies(tmp_path):
    network = Network(
        build("h = MatMul(x, w) y = Tanh(h)", "float[64, 8] x", w=300 * np.eye(8, dtype="f"))
    )
    firmware = Firmware(network.model, network.samples(), tmp_path, to="int16")
    sample = {"x": normal(64, 8, scale=1 / 300)}
    assert error_on(firmware, firmware.on_host()[0], [sample]) < 0.01


def test_a_pole_outside_the_samples_does_not_make_a_function_level(tmp_path):
    body = "n = ReduceL2<axes=[1]>(x) safe = Max(n, least) y = Div(x, safe)"
    network = Network(build(body, "float[4, 32] x", least=1e-12))
    firmware = Firmware(network.model, network.samples(), tmp_path, to="int16")
    assert error_on(firmware, firmware.on_host()[0], network.samples(seed=1)) < 0.01


def test_an_input_needs_a_range_unless_it_is_set(tmp_path):
    model = build("m = Cast<to=1>(flag) y = Add(x, m)", "float[4, 32] x, bool flag")
    samples = [sample | {"flag": np.array(False)} for sample in mlp_samples()]
    with pytest.raises(narrowcast.Error, match="input 'flag' is zero in every sample"):
        narrowcast.convert(model.SerializeToString(), samples, target="c")
    firmware = Firmware(model, mlp_samples(), tmp_path, fixed={"flag": 1})
    assert relative_error(firmware.on_host()[0](samples[0])[0], samples[0]["x"] + 1) < 0.05


@pytest.mark.parametrize("pool", ["GlobalAveragePool", "GlobalMaxPool"])
def test_a_long_pool_keeps_to_tosas_level(pool, tmp_path):
    network = Network(build(f"y = {pool}(x)", "float[1, 2, 16000] x"))
    firmware = Firmware(network.model, network.samples(16), tmp_path)
    command("tosa", "--tosa_file", tmp_path / "net.tosa", "--validate_only", 1)
    on_values, on_codes = firmware.on_host()
    assert error_on(firmware, on_values, network.samples(2, seed=1)) < 0.05
    codes = list(extreme_codes(firmware, network.samples(1)[0]))
    assert_same_bits(map(on_codes, codes), map(firmware.in_engine, codes))


def test_a_tight_budget_widens_only_what_it_needs():
    network = NETWORKS["residual"]
    convert = partial(
        narrowcast.convert, network.model.SerializeToString(), network.samples(), target="c"
    )
    loose, wide = convert(budget=0.2), convert(to="int16", budget=0.2)
    assert not loose.wide_nodes
    assert wide.error < loose.error
    between = convert(budget=np.sqrt(wide.error * loose.error) * 1.5)
    assert between.wide_nodes
    assert between.arena_bytes < wide.arena_bytes
    assert "even with 16-bit activations" in convert(budget=1e-5).failure


def test_memory_is_a_limit(tmp_path):
    network = NETWORKS["residual"]
    convert = partial(
        narrowcast.convert, network.model.SerializeToString(), network.samples(), target="c"
    )
    least = convert(budget=0.2).arena_bytes
    assert least < 2 * 8 * 24 * 18  # The residual sum alone has three tensors of that size.
    assert f"needs at least {least} bytes" in convert(budget=0.2, memory=least - 1).failure
    for budget in (0.01, 0.015, 0.02):
        result = convert(budget=budget, memory=least)
        assert "activations" in result.failure if result.failure else result.arena_bytes <= least
    convert(budget=0.2, memory=least).save(tmp_path / "kws.c")
    assert f"#define KWS_ARENA_BYTES {least}\n" in (tmp_path / "kws.h").read_text()
    subprocess.run(["gcc", "-c", "kws.c"], cwd=tmp_path, check=True)
    sizes = subprocess.run(["size", "kws.o"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert int(sizes.split()[8]) == least


def test_a_state_has_one_scale_on_both_sides(tmp_path):
    network = NETWORKS["lstm_stream"]
    firmware = Firmware(network.model, network.samples(), tmp_path, carry=network.carry)
    ports = {
        port.pop("name"): port for port in firmware.scales["inputs"] + firmware.scales["outputs"]
    }
    assert (ports["h"], ports["c"]) == (ports["h2"], ports["c2"])


def test_names_stay_text(tmp_path):
    evil = '*/ #error\n"??/\\\n/* \x1b é'
    model = mlp()
    model.graph.input[0].name = model.graph.node[0].input[0] = evil
    model.graph.node[0].name = evil + "*\\\n/"
    samples = [{evil: sample["x"]} for sample in mlp_samples()]
    firmware = Firmware(model, samples, tmp_path)
    assert error_on(firmware, firmware.on_host()[0], samples) < 0.05
    assert all((tmp_path / name).read_text().isascii() for name in ("net.c", "net.h"))
    assert "convolution(" in (tmp_path / "net.c").read_text()
    assert "depthwise(" not in (tmp_path / "net.c").read_text()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[pick] y = ArgMax(x)", r"'pick' \(ArgMax\): an index is no code"),
        ("t = Transpose(x) [both] y = MatMul(x, t)", r"'both' \(MatMul\): with operand 1 not"),
        ("t = Softmax(x) [top] y = Max(x, t)", r"'top' \(Max\): it cannot be computed"),
        ("[root] y = Sqrt(x)", r"'root' \(Sqrt\): it has NaN"),
    ],
)
def test_what_has_no_integer_form_is_refused_by_name(body, message):
    with pytest.raises(narrowcast.Error, match=message):
        narrowcast.convert(
            build(body, "float[4, 32] x").SerializeToString(), mlp_samples(), target="tosa"
        )


@pytest.fixture
def files(tmp_path):
    return (
        save(mlp(), tmp_path / "model.onnx"),
        "--data",
        save_samples(mlp_samples(), tmp_path / "data"),
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--for c -o net.onnx", "must end in .c"),
        ("-o net.c", "convert for the target c"),
        ("--for c -o 2net.c", "cannot start the names of C functions"),
        ("--for c --to fp16 -o net.c", "C has no fp16"),
        ("--for c --weights-only -o net.c", "cannot narrow weights alone"),
        ("--for c --memory 0 -o net.c", "the memory cannot be 0"),
        ("--for c --report net.h -o net.c", "name the same file"),
        ("--for tosa --memory 9999 -o net.tosa", "only for C"),
    ],
)
def test_bad_options_write_nothing(files, words, message, tmp_path):
    assert message in command("convert", *files, *words.split(), status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.glob("*net*"))


def test_the_summary_gives_flash_memory_and_work(files, tmp_path):
    text = command("convert", *files, "--for", "c", "-o", tmp_path / "net.c").stdout
    assert f"{4 * (32 * 96 + 96 * 24)} multiply-adds" in text
    assert re.search(rf"flash +{32 * 96 + 96 * 24 + 8 * (96 + 24)} bytes", text)
    assert re.search(r"memory +\d+ bytes", text)


def test_a_tosa_file_is_judged_against_its_original(tmp_path):
    """One loud feature leaves the others few codes, and `explain` must name where."""
    first = normal(32, 16, scale=0.2)
    first[:, 0] *= 100
    second = normal(16, 8, scale=0.2)
    second[0] = 0
    model = build(
        "a = MatMul(x, w0) t = Tanh(a) loud = MatMul(t, w1) r = Abs(loud) y = MatMul(r, w2)",
        "float[4, 32] x",
        w0=normal(32, 32, scale=0.2),
        w1=first,
        w2=second,
    )
    original, graph = save(model, tmp_path / "model.onnx"), tmp_path / "net.tosa"
    firmware = Firmware(model, mlp_samples(), tmp_path, budget="500%")
    fresh = mlp_samples(seed=1)
    verdict = narrowcast.verify(original, graph, fresh, budget="500%")
    assert verdict.error == pytest.approx(error_on(firmware, firmware.on_host()[0], fresh), rel=0.3)
    for narrowed in (graph, firmware.conversion):
        explanation = narrowcast.explain(original, narrowed, fresh)
        assert explanation.error == verdict.error
        assert explanation.causes[0].tensor in ("loud", "r")

    scales = tmp_path / "net.scales.json"
    scales.write_text(json.dumps(firmware.scales | {"graph_crc32": 1}))
    with pytest.raises(narrowcast.Error, match="scales of another graph"):
        narrowcast.verify(original, graph, fresh)
    scales.write_text("{")
    with pytest.raises(narrowcast.Error, match="expected a TOSA graph's scales"):
        narrowcast.verify(original, graph, fresh)
    scales.unlink()
    with pytest.raises(narrowcast.Error, match="needs its scales beside it"):
        narrowcast.verify(original, graph, fresh)
