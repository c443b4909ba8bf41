"""The plans that `convert` chose among, with their errors and speeds."""

import numpy as np
import pytest

import narrowcast
from support import build, normal

WIDTH, LAYERS = 64, 12
SAMPLES = [{"x0": x} for x in normal(24, 32, WIDTH)]


def tower():
    """Each layer is a rotation, so all add about the same error."""
    nodes = [f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(LAYERS)]
    weights = {f"w{i}": np.linalg.qr(normal(WIDTH, WIDTH, seed=i))[0] for i in range(LAYERS)}
    return build(" ".join(nodes), f"float[n, {WIDTH}] x0", f"x{LAYERS}", **weights)


def convert(budget, **options):
    return narrowcast.convert(tower(), SAMPLES, to="int8", budget=budget, **options)


@pytest.mark.parametrize("budget", [0.025, 0.5])
def test_measuring_them_leaves_the_file_as_it_is(budget, tmp_path):
    plain, measured = convert(budget), convert(budget, measure_trade_offs=True)
    plain.save(tmp_path / "plain.onnx")
    measured.save(tmp_path / "measured.onnx")
    assert (tmp_path / "plain.onnx").read_bytes() == (tmp_path / "measured.onnx").read_bytes()
    assert plain.trade_offs == []
    assert len(measured.trade_offs) > LAYERS


def test_the_chosen_plan_is_the_result():
    result = convert(0.025, measure_trade_offs=True)
    [chosen] = [plan for plan in result.trade_offs if plan.chosen]
    assert chosen.error_measured
    assert chosen.speed_measured
    assert chosen.error == pytest.approx(result.error, rel=0.1)
    assert chosen.error <= chosen.budget <= 0.025
    assert chosen.speedup == pytest.approx(result.seconds_before / result.seconds_after)
    assert result.trade_offs[0].speedup == 1
    assert result.trade_offs[-1].speed_measured


def test_estimates_come_true_at_their_budgets():
    plans = convert(0.025, measure_trade_offs=True).trade_offs
    estimates = [plan for plan in plans if not plan.error_measured and plan.error > 0.02]
    assert len(estimates) >= 2
    for plan in estimates[0], estimates[-1]:
        assert convert(1.03 * plan.budget).error == pytest.approx(plan.error, rel=0.15)


def test_auto_times_only_its_result_unless_it_is_asked():
    result = narrowcast.convert(tower(), SAMPLES, budget=0.025)
    assert sum(plan.chosen for plan in result.trade_offs) == 1
    assert all(plan.speed_measured == plan.chosen for plan in result.trade_offs[1:])
