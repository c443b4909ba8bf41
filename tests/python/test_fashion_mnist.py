"""The example, on the real data of Debian's dataset-fashion-mnist."""

import pytest

import fashion_mnist as example


def test_eight_bits_cost_less_than_a_point_of_accuracy():
    layers = example.train(*example.load(example.DATA, "train"), epochs=1)
    pixels, labels = example.load(example.DATA, "t10k")
    assert len(labels) == 10_000
    wide, narrow = example.in_fp32(layers), example.in_8_bits(layers)
    expected = example.accuracy(wide, pixels, labels)
    assert expected > 0.82
    assert example.accuracy(narrow, pixels, labels) == pytest.approx(expected, abs=0.01)
    assert len(narrow.to_bytes()) < 0.4 * len(wide.to_bytes())
