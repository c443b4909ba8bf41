"""Small networks that between them have every layer of the integer targets."""

from dataclasses import dataclass, field

import numpy as np
import onnx

from support import build, normal


@dataclass
class Network:
    model: onnx.ModelProto
    carry: dict = field(default_factory=dict)

    def samples(self, count=32, seed=0):
        """A stream starts from a state of zeros."""
        rng = np.random.default_rng(seed)

        def drawn(port):
            kind = port.type.tensor_type
            shape = [dimension.dim_value or 1 for dimension in kind.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
            if port.name in self.carry.values():
                return np.zeros(shape, dtype)
            if dtype.kind == "f":
                return rng.uniform(-1, 1.5, shape).astype(dtype)
            return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)

        return [{port.name: drawn(port) for port in self.model.graph.input} for _ in range(count)]


def weights(*shape, seed=0):
    return normal(*shape, scale=np.prod(shape[1:]) ** -0.5, seed=seed)


def matrix(rows, columns):
    return weights(columns, rows).T.copy()


def residual():
    return build(
        """
        c1 = Conv<pads=[1,1,1,1]>(x, w1, b1) r1 = Relu(c1)
        c2 = Conv<pads=[1,1,1,1]>(r1, w2) r2 = Relu(c2)
        c3 = Conv<pads=[1,1,1,1]>(r2, w3) s1 = Add(r1, c3) r3 = Relu(s1)
        c4 = Conv<pads=[0,0,1,1], strides=[2,2]>(r3, w4)
        c5 = Conv<strides=[2,2]>(r3, w5) s2 = Sub(c4, c5)
        m = GlobalAveragePool(s2) f = Flatten(m) g = Gemm<transB=1>(f, w6, b6) y = Softmax(g)
        """,
        "float[batch, 3, 24, 18] x",
        w1=weights(8, 3, 3, 3),
        b1=normal(8, scale=0.1),
        w2=weights(8, 8, 3, 3),
        w3=weights(8, 8, 3, 3, seed=1),
        w4=weights(13, 8, 3, 3),
        w5=weights(13, 8, 1, 1),
        w6=weights(5, 13),
        b6=normal(5),
    )


def mobile():
    """From bytes with their channels last, as a camera gives them."""
    return build(
        """
        real = Cast<to=1>(x) unit = Div(real, full) centred = Sub(unit, mean)
        image = Transpose<perm=[0,3,1,2]>(centred) padded = Pad(image, pads)
        c1 = Conv<strides=[2,2]>(padded, w1) n1 = BatchNormalization(c1, gain, shift, shift, gain)
        h1 = HardSwish(n1)
        d = Conv<group=6, pads=[2,2,2,2]>(h1, w2) r = Clip(d, zero, six)
        m = GlobalAveragePool(r) e = Conv(m, w3) gate = HardSigmoid(e) scaled = Mul(gate, r)
        p = Conv(scaled, w4) g = Conv<group=2, dilations=[2,2], pads=[2,2,2,2]>(p, w5)
        s = Sigmoid(g) y = Mul(g, s)
        """,
        "uint8[1, 20, 14, 3] x",
        full=255.0,
        mean=[0.4, 0.5, 0.45],
        pads=[0, 0, 0, 0, 0, 0, 1, 1],
        w1=weights(6, 3, 3, 3) * 3,
        gain=1 + normal(6, scale=0.1),
        shift=normal(6, scale=0.2),
        w2=weights(6, 1, 5, 5) * 4,
        zero=0.0,
        six=2.0,
        w3=weights(6, 6, 1, 1),
        w4=weights(4, 6, 1, 1),
        w5=weights(6, 2, 3, 3),
    )


def pools():
    return build(
        """
        c = Conv(x, w1, b1) m = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(c)
        r = Relu(m) a = AveragePool<kernel_shape=[3,2], pads=[1,0,1,1]>(r)
        both = Concat<axis=1>(a, r) big = Resize(both, , twice)
        p = MaxPool<kernel_shape=[3,3], strides=[3,3], ceil_mode=1>(big) leaky = PRelu(p, slopes)
        f = Flatten(leaky) logits = MatMul(f, w2) y = LogSoftmax(logits)
        z = ReduceMax<axes=[3], keepdims=0>(both)
        """,
        "float[1, 1, 14, 12] x",
        "y, z",
        w1=weights(5, 1, 5, 5),
        b1=normal(5, scale=0.1),
        twice=[1.0, 1.0, 2.0, 2.0],
        slopes=normal(10, 1, 1, scale=0.2),
        w2=matrix(120, 7),
    )


def signal():
    return build(
        """
        real = Cast<to=1>(x) unit = Mul(real, step) padded = Pad<mode="reflect">(unit, pads)
        c1 = Conv<strides=[4]>(padded, w1) t = Tanh(c1)
        first, second = Split<axis=1>(t) gated = Mul(first, second)
        c2 = Conv<group=4, dilations=[2], pads=[4,0]>(gated, w2)
        rows = Transpose<perm=[0,2,1]>(c2) placed = Add(rows, places)
        h = MatMul(placed, w3) mixed = Sub(offset, h) y = Softmax<axis=1>(mixed)
        """,
        "int16[1, 1, 100] x, float[3] offset",
        step=1 / 32768,
        pads=[0, 0, 3, 0, 0, 4],
        w1=weights(8, 1, 7),
        w2=weights(4, 1, 3),
        places=normal(26, 4, scale=0.2),
        w3=matrix(4, 3),
    )


def decoder():
    return build(
        """
        padded = Pad<mode="edge">(x, pads) d = Conv<group=3>(padded, w1)
        up = ConvTranspose<strides=[2,3], pads=[1,0,0,2], output_padding=[1,0]>(d, w2, b2)
        r = Relu(up) lines = ReduceMean<axes=[2]>(r) apart = Sub(r, lines)
        squares = ReduceL2<axes=[1]>(apart) lifted = Add(squares, one)
        shape = Shape(apart) wide = Expand(lifted, shape) unit = Div(apart, wide)
        means = ReduceMean<axes=[3]>(r) y = Mul(unit, means)
        """,
        "float[1, 3, 5, 4] x",
        pads=[0, 0, 2, 0, 0, 0, 1, 2],
        w1=weights(6, 1, 3, 3),
        w2=weights(6, 4, 3, 4) * 3,
        b2=normal(4, scale=0.1),
        one=1.0,
    )


def autoencoder():
    return build(
        """
        h = Gemm<transB=1>(x, w1, b1) n = BatchNormalization(h, gain, b1, b1, gain) r = Relu(n)
        y = Gemm<transB=1, alpha=0.5>(r, w2)
        """,
        "float[3, 70] x",
        w1=weights(17, 70),
        b1=normal(17, scale=0.1),
        gain=1 + normal(17, scale=0.1),
        w2=weights(70, 17),
    )


def recurrent_weights(gates, directions=1):
    return {
        "w": normal(directions, gates * 12, 10, scale=0.3),
        "r": normal(directions, gates * 12, 12, scale=0.25),
        "b": normal(directions, gates * 24, scale=0.2),
    }


def lstm_stream():
    return build(
        """
        all, h2, c2 = LSTM<hidden_size=12>(x, w, r, b, , h, c)
        logits = MatMul(h2, head) y = Sigmoid(logits)
        """,
        "float[1, 1, 10] x, float[1, 1, 12] h, float[1, 1, 12] c",
        "y, h2, c2",
        head=matrix(12, 2),
        **recurrent_weights(4),
    )


def gru_stream():
    return build(
        "y, h2 = GRU<hidden_size=12, linear_before_reset=1>(x, w, r, b, , h)",
        "float[3, 1, 10] x, float[1, 1, 12] h",
        "y, h2",
        **recurrent_weights(3),
    )


def sequence():
    return build(
        """
        steps = Transpose<perm=[1,0,2]>(x)
        both = LSTM<hidden_size=12, direction="bidirectional">(steps, w, r, b)
        apart = Transpose<perm=[0,2,1,3]>(both) rows = Reshape(apart, shape)
        all = GRU<hidden_size=6>(rows, w2, r2) y = Gather(all, last)
        """,
        "float[2, 5, 10] x",
        shape=[5, 2, 24],
        w2=normal(1, 18, 24, scale=0.4),
        r2=normal(1, 18, 6, scale=0.3),
        last=-1,
        **recurrent_weights(4, 2),
    )


NETWORKS = {
    **{
        f.__name__: Network(f())
        for f in (residual, mobile, pools, signal, decoder, autoencoder, sequence)
    },
    "lstm_stream": Network(lstm_stream(), {"h2": "h", "c2": "c"}),
    "gru_stream": Network(gru_stream(), {"h2": "h"}),
}
