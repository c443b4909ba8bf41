"""A language model's logits in ONNX Runtime, and texts for models with random weights."""

import numpy as np

from support import peer


def tokens(count, seed=0, vocabulary=600):
    return np.random.default_rng(seed).integers(0, vocabulary, count).tolist()


def texts(count, first_seed=0, vocabulary=600):
    return [tokens(100 + 7 * i, first_seed + i, vocabulary) for i in range(count)]


def logits_in_onnxruntime(folder, *, optimize=False):
    """A function of a text's ids."""
    session = peer(folder / "model.onnx", optimize=optimize)

    def logits(ids):
        plain = iter([[ids], [[1] * len(ids)], [range(len(ids))]])
        feeds = {
            port.name: np.array(next(plain))
            if len(port.shape) == 2
            else np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
            for port in session.get_inputs()
        }
        return session.run(["logits"], feeds)[0][0]

    return logits


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def divergence(reference, got, samples):
    """The mean over all tokens, between two functions of a text's ids."""
    p, q = (log_softmax(np.concatenate([f(ids) for ids in samples])) for f in (reference, got))
    return (np.exp(p) * (p - q)).sum(-1).mean()
