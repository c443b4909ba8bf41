"""What `auto` chooses for speed. It times nothing, so neither do these."""

import numpy as np
import pytest

import narrowcast
from support import build, convert, normal


def tower(width, layers=2):
    nodes = [f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(layers)]
    weights = {f"w{i}": normal(width, width, scale=width**-0.5, seed=i) for i in range(layers)}
    return build(" ".join(nodes), f"float[n, {width}] x0", f"x{layers}", **weights)


def rows(width, counts):
    return [{"x0": normal(count, width, seed=seed)} for seed, count in enumerate(counts)]


def test_the_file_is_the_same_in_every_run_and_on_any_threads(tmp_path):
    files = {
        convert(tower(64), rows(64, [3, 20] * 8), tmp_path, budget=0.05, threads=threads)[
            1
        ].SerializeToString()
        for threads in (1, 2, 1, 3)
    }
    assert len(files) == 1


@pytest.mark.skipif(
    narrowcast.instruction_sets()[0] not in ("AVX2", "AVX3_DL", "AVX3_BF16"),
    reason="int8 gains little here",
)
@pytest.mark.parametrize("place", [None, 0, 3, 15])
def test_one_long_sample_counts_wherever_it_is(place, tmp_path):
    counts = [2000 if index == place else 1 for index in range(16)]
    result, _ = convert(tower(64), rows(64, counts), tmp_path, budget=0.1)
    # Rounding a lone row takes longer than its product saves.
    assert result.narrow_share == pytest.approx(0 if place is None else 1)


def test_depthwise_convolutions_are_not_rounded_for_speed(tmp_path):
    model = build("y = Conv<group=64>(x, w)", "float[1, 64, 32, 32] x", w=normal(64, 1, 3, 3))
    result, _ = convert(model, [{"x": x} for x in normal(16, 1, 64, 32, 32)], tmp_path, budget=0.1)
    assert result.narrow_share == 0


def test_int4_is_not_taken_for_many_rows(tmp_path):
    result, file = convert(tower(256), rows(256, [64] * 16), tmp_path, budget=0.5)
    assert result.format != "int4"
    assert np.any([tensor.data_type == tensor.INT8 for tensor in file.graph.initializer])
