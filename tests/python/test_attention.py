"""Attention and its relatives, where ONNX's own tests leave off, and ONNX Runtime's forms."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import narrowcast
from single_nodes import Node, Weight, int32, tables
from support import assert_agrees, assert_close, build, codes, normal, run


def triple(*shape, keys=None):
    keys = keys or shape
    return normal(*shape), normal(*keys, seed=1), normal(*keys, seed=2)


def past(*shape):
    return normal(*shape, seed=3), normal(*shape, seed=4)


def onnx_attention(*operands, **attributes):
    return Node("Attention", *operands, domain="", version=24, **attributes)


GROUPED = triple(2, 6, 3, 8, keys=(2, 2, 5, 8))
SOME_ROWS_HIDDEN = (normal(2, 6, 3, 5) > 0) & (normal(2, 6, 3, 1) > -0.5)
ONNX_CASES = {
    "mask for each head": onnx_attention(*GROUPED, normal(1, 6, 3, 5), softcap=2.0),
    "rows wholly hidden": onnx_attention(*GROUPED, SOME_ROWS_HIDDEN),
    "one key head": onnx_attention(*triple(2, 4, 3, 8, keys=(2, 1, 5, 8)), is_causal=1),
    "causal in a padded cache": onnx_attention(*GROUPED, None, None, None, [5, 2], is_causal=1),
    "empty past": onnx_attention(
        *triple(2, 3, 32, keys=(2, 3, 16)),
        None,
        *past(2, 2, 0, 8),
        outputs="y,k,v",
        q_num_heads=4,
        kv_num_heads=2,
        is_causal=1,
    ),
    "scores before the cap": onnx_attention(
        *GROUPED, None, *past(2, 2, 4, 8), outputs="y,k,v,scores", softcap=1.0
    ),
    "rotary": Node(
        "RotaryEmbedding",
        normal(2, 3, 32),
        *tables(9, 2),
        [[0, 5, 2], [8, 1, 1]],
        domain="",
        version=23,
        num_heads=4,
        rotary_embedding_dim=4,
        interleaved=1,
    ),
}


@pytest.mark.parametrize("case", ONNX_CASES)
def test_onnx_attention(case):
    ONNX_CASES[case].check()


def test_a_mask_of_one_column_broadcasts():
    mask = normal(2, 1, 3, 1) > 0
    onnx_attention(*GROUPED, mask).check(onnx_attention(*GROUPED, mask.repeat(5, -1)).peer())


def test_a_mask_does_not_hide_nan():
    queries, keys, values = (x.copy() for x in GROUPED)
    queries[0, 0, 0, 0] = np.nan
    for mode in ("fast", "strict"):
        [y] = onnx_attention(queries, keys, values, normal(3, 5)).run(mode)
        assert np.isnan(y[0, 0, 0]).all()
        assert np.isnan(y).sum() == 8


@pytest.mark.parametrize(
    "node",
    [
        Node(
            "LinearAttention",
            *triple(2, 4, 16, keys=(2, 4, 8)),
            None,
            -np.abs(normal(2, 4, 8)),
            normal(2, 4, 1, scale=0.2),
            outputs="y,state",
            domain="",
            version=27,
            q_num_heads=4,
            kv_num_heads=2,
        ),
        Node(
            "CausalConvWithState",
            normal(2, 5, 2),
            Weight(normal(5, 1, 4)),
            outputs="y,state",
            domain="",
            version=27,
            activation="silu",
        ),
    ],
    ids=lambda node: node.node.op_type,
)
def test_layers_with_a_state(node):
    node.check(ReferenceEvaluator(node.model()).run(None, node.feeds))


def attention(*rest, columns=48, **attributes):
    weights = Weight(normal(12, columns, scale=0.3)), Weight(normal(columns))
    return Node("Attention", normal(2, 5, 12), *weights, *rest, num_heads=2, **attributes)


def multi_head(*rest, keys=5, **attributes):
    operands = triple(2, 5, 16, keys=(2, keys, 16))
    return Node("MultiHeadAttention", *operands, *rest, num_heads=2, **attributes)


def group_query(count, cached, lengths, *rest, packed=False, **attributes):
    """`lengths` include the `count` new tokens, and `cached` is the size of the cache."""
    batch = len(lengths)
    operands = triple(batch, count, 64, keys=(batch, count, 32))
    if packed:
        operands = np.concatenate(operands, -1), None, None
    cache = (None, None) if cached is None else past(batch, 2, cached, 16)
    sizes = int32(lengths) - 1, int32(max(lengths))
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "outputs": "y,k,v"}
    return Node("GroupQueryAttention", *operands, *cache, *sizes, *rest, **attributes)


PADDING = int32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]])
MICROSOFT_CASES = {
    "plain": attention(),
    "ends": attention(int32([3, 5]), scale=0.2),
    "ends and starts": attention(int32([3, 5, 0, 2])),
    "mask of keys": attention(PADDING, mask_filter_value=-1.5),
    "mask of pairs": attention(int32(normal(2, 5, 5) > -1), None, normal(1, 2, 5, 5)),
    "causal": attention(int32([3, 5]), unidirectional=1),
    "causal with a past": attention(
        int32(normal(2, 8) > -1), normal(2, 2, 2, 3, 8), outputs="y,present", unidirectional=1
    ),
    "unequal sizes": attention(columns=40, qkv_hidden_sizes=[16, 16, 8]),
    "quantised": Node(
        "QAttention",
        codes(np.uint8, 2, 5, 12),
        Weight(codes(np.int8, 12, 48) // 2),
        Weight(normal(48)),
        0.01,
        Weight(np.full(48, 0.004, np.float32) + normal(48, scale=0.001)),
        int32([3, 5]),
        np.uint8(120),
        Weight(np.zeros(48, np.int8)),
        normal(2, 2, 2, 0, 8),
        outputs="y,present",
        num_heads=2,
    ),
    "multi-head": multi_head(Weight(normal(48)), keys=7),
    "multi-head ends": multi_head(None, int32([3, 5])),
    "multi-head offsets": multi_head(None, int32([3, 5, 0, 5, 10, 0, 5, 10])),
    "multi-head masks": multi_head(None, PADDING, normal(2, 1, 5, 5), outputs="y,k,v,scores"),
    "multi-head causal across": multi_head(keys=7, unidirectional=1),
    "multi-head past": multi_head(
        Weight(normal(48)), None, None, *past(2, 2, 3, 8), outputs="y,k,v", unidirectional=1
    ),
    "multi-head cached keys": Node(
        "MultiHeadAttention", normal(2, 1, 16), *past(2, 2, 6, 8), Weight(normal(48)), num_heads=2
    ),
    "prompt": group_query(5, None, [5, 5], softcap=1.5),
    "padded prompt": group_query(5, 0, [5, 2], scale=0.1, packed=True),
    "padded prompt in a window": group_query(6, 8, [6, 2], local_window_size=3),
    "next token": group_query(1, 6, [7, 3], *tables(9, 8), do_rotary=1),
    "next token in a buffer": group_query(1, 12, [7, 3], local_window_size=4),
    "second prompt": group_query(3, 4, [7], *tables(9, 8), do_rotary=1, rotary_interleaved=1),
    "first position": group_query(3, 0, [3], *tables(9, 8), [[4, 0, 0]], do_rotary=1, packed=True),
    "given positions": group_query(1, 4, [5, 2], *tables(9, 8), [[8], [3]], do_rotary=1),
    "bias": group_query(3, 9, [7], None, None, None, normal(1, 4, 3, 7)),
    "sinks": group_query(4, 0, [4, 3], None, None, None, None, Weight(normal(4)), softcap=2.0),
    "smooth": group_query(4, 0, [4], smooth_softmax=1, local_window_size=2),
    "not causal": group_query(4, 0, [4, 4], causal=0),
    "rotary from a start": Node("RotaryEmbedding", normal(2, 3, 32), [4], *tables(9, 4)),
    "rotary by head": Node(
        "RotaryEmbedding", normal(2, 4, 2, 8), [[0, 5], [8, 1]], *tables(9, 4), interleaved=1
    ),
    "rotary in part": Node(
        "RotaryEmbedding",
        normal(1, 2, 32),
        [[3, 1]],
        *tables(9, 2),
        num_heads=2,
        rotary_embedding_dim=4,
    ),
}


@pytest.mark.parametrize("case", MICROSOFT_CASES)
def test_microsoft_attention(case):
    MICROSOFT_CASES[case].check()
    MICROSOFT_CASES[case].check_written()


def test_packed_operands_mean_what_separate_ones_do():
    """ONNX Runtime has no CPU kernel for them."""
    bias = Weight(normal(48))
    expected = multi_head(bias).peer()
    queries, keys, values = (x.reshape(2, 5, 2, 8) for x in triple(2, 5, 16))
    for operands in [
        (np.stack([queries, keys, values], 3), None, None),
        (queries.reshape(2, 5, 16), np.stack([keys, values], 3), None),
    ]:
        Node("MultiHeadAttention", *operands, bias, num_heads=2).check(expected)


def test_decoding_token_by_token_gives_the_prompts_result():
    whole = group_query(6, 0, [6], *tables(9, 8), do_rotary=1, local_window_size=4)
    model, feeds, rows = whole.model(sized=False), dict(whole.feeds), []
    for step in range(6):
        feeds |= {name: whole.feeds[name][:, step : step + 1] for name in ("x0", "x1", "x2")}
        row, feeds["x3"], feeds["x4"] = run(
            model, feeds | {"x5": int32([step]), "x6": int32(step + 1)}
        )
        rows.append(row)
    assert_close([np.concatenate(rows, 1), feeds["x3"], feeds["x4"]], whole.peer())


@pytest.mark.parametrize("changes", [{"x5": int32([9])}, {"x5": int32([8]), "x6": int32(9)}])
def test_a_length_beyond_the_cache_is_an_error(changes):
    node = group_query(1, 4, [5])
    with pytest.raises(narrowcast.Error, match=r"GroupQueryAttention.*out of range"):
        run(node.model(), node.feeds | changes)


REFUSALS = {
    "do_rotary = 1 is not supported": attention(do_rotary=1),
    "past_present_share_buffer = 1 is not supported": attention(past_present_share_buffer=1),
    "attribute 'window' is not supported": attention(window=3),
    "attribute scale must be a float": attention(scale=2),
    "a mask of rank 4 is not supported": attention(int32(np.ones((2, 1, 5, 5)))),
    "input mask_index is int64; expected int32": attention([3, 5]),
    "50 channels cannot be divided into 6 heads": attention(columns=50),
    "attribute num_heads is missing": Node("MultiHeadAttention", *triple(2, 5, 16)),
    "input weights is missing": Node("Attention", normal(2, 5, 12), num_heads=2),
    "input bias is float16; expected float32": multi_head(np.zeros(48, np.float16)),
    "input cache_indirection is not supported": multi_head(*[None] * 6, int32([[[0]]])),
    "past_key and past_value go together": multi_head(None, None, None, normal(2, 2, 3, 8)),
    "k_quant_type = PER_TENSOR is not supported": group_query(1, 4, [5], k_quant_type="PER_TENSOR"),
    "do_rotary needs cos_cache": group_query(1, 4, [5], do_rotary=1),
    "6 query heads cannot share 4 key heads": onnx_attention(
        *triple(1, 6, 3, 8, keys=(1, 4, 3, 8))
    ),
    "q_num_heads must be given": onnx_attention(*triple(1, 3, 8)),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises(narrowcast.Error, match=message):
        REFUSALS[message].run()


# Each makes the weights w from q and the transposed keys t.
SPELLINGS = {
    "cleared NaN": """a = Mul(q, root) b = Mul(t, root) s = MatMul(a, b)
        h = Where(seen, zero, never)
        m = Add(s, h) p = Softmax(m) n = IsNaN(p) w = Where(n, zero, p)""",
    "NaN of another": "s = MatMul(q, t) p = Softmax(s) n = IsNaN(holes) w = Where(n, zero, p)",
    "selected": """s = MatMul(q, t) d = Div(s, given) c = Where(seen, d, least) m = Add(c, bias)
        w = Softmax(m)""",
    "filled": """s = MatMul(q, t) m = Add(bias, s) d = Mul(m, root) c = Where(seen, root, d)
        w = Softmax(c)""",
    "capped": """a = Mul(q, given) s = MatMul(a, t) d = Tanh(s) c = Mul(d, root) m = Add(c, bias)
        w = Softmax(m)""",
    "capped late": "s = MatMul(q, t) m = Add(s, bias) d = Tanh(m) w = Softmax(d)",
    "rows cleared": "s = MatMul(q, t) p = Softmax(s) w = Where(rows, p, root)",
    "weights cleared": "s = MatMul(q, t) p = Softmax(s) w = Where(seen, p, zero)",
    "divided into": "s = MatMul(q, t) e = Exp(s) d = Div(root, e) w = Softmax(d)",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(("count", "key_heads"), [(1, 1), (29, 3), (50, 1)])
def test_attention_as_exporters_spell_it(spelling, count, key_heads):
    rows = normal(2, 1, count, 1) > -1
    feeds = {"q": normal(2, 3, count, 8, scale=0.3), "t": normal(2, key_heads, 8, 37)}
    feeds |= {"v": normal(2, key_heads, 37, 20), "bias": normal(3, 1, 37), "rows": rows}
    feeds |= {"seen": (normal(count, 37) > 0) & rows, "given": np.float32([1.7])}
    feeds["holes"] = np.where(normal(37) > 0, np.float32(np.nan), np.float32(0))
    scalars = {"root": 0.6, "zero": 0.0, "never": -np.inf, "least": np.finfo(np.float32).min}
    assert_agrees(
        build(f"{SPELLINGS[spelling]} y = MatMul(w, v)", feeds, **scalars), feeds, ["fast"]
    )


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("spoilt", [None, "t", "v"])
def test_keys_past_a_causal_mask_are_skipped_only_where_that_changes_nothing(hidden, spoilt):
    seen = np.tri(150, 200, 30, bool) & (np.arange(200) >= [[[[0]]], [[[40]]]])
    feeds = {"q": normal(2, 3, 150, 8), "t": normal(2, 1, 8, 200), "v": normal(2, 1, 200, 70)}
    feeds["mask"] = np.where(seen, np.float32(0), np.float32(hidden))
    if spoilt:
        feeds[spoilt][0, 0, -1, -1] = np.nan
    model = build("s = MatMul(q, t) m = Add(s, mask) p = Softmax(m) y = MatMul(p, v)", feeds)
    assert_close(run(model, feeds), run(model, feeds, "strict"))
