"""Formulas of transformers and front ends, spelled out in ONNX as exporters do."""

import numpy as np

random = np.random.default_rng(0)
GAINS, OFFSETS = random.normal(size=(2, 6))
HANN = np.hanning(17)[:16]
BANK = np.array([np.interp(np.arange(9), [k, k + 2, k + 4], [0, 1, 0]) for k in range(5)])


def cubic(m, x, factor=0.044715):
    return m.Tanh(m.Mul(0.7978845608, m.Add(x, m.Mul(m.Pow(x, 3.0), factor))))


def mean(m, x, axis=-1):
    return m.ReduceMean(x, axes=[axis])


def layer_norm(m, x, axis=-1):
    centred = m.Sub(x, mean(m, x, axis))
    return m.Div(centred, m.Sqrt(m.Add(mean(m, m.Pow(centred, 2.0), axis), 1e-5)))


def layer_norm_by_moments(m, x):
    centre = mean(m, x)
    variance = m.Sub(mean(m, m.Mul(x, x)), m.Mul(centre, centre))
    share = m.Mul(m.Reciprocal(m.Sqrt(m.Add(variance, 1e-3))), GAINS)
    return m.Add(m.Mul(x, share), m.Sub(OFFSETS, m.Mul(centre, share)))


CAUSAL = np.tri(4, dtype=bool)
IS_TOKEN = np.array([[[True, True, False, True]], [[False] * 4]])


def guarded(m, scores):
    shares = m.Softmax(scores)
    return m.Where(m.IsNaN(shares), 0.0, shares)


def spectrum(m, x):
    return m.Transpose(m.STFT(m.Unsqueeze(m.Div(x, 4.0), [2]), 5, HANN, 16), perm=[0, 2, 1, 3])


def power(m, x):
    return m.ReduceSum(m.Pow(spectrum(m, x), 2.0), [-1], keepdims=0)


def by_parts(m, x):
    re, im = (m.Gather(parts, index, axis=3) for parts in [spectrum(m, x)] for index in (0, 1))
    return m.Sqrt(m.Add(m.Add(m.Mul(re, re), m.Mul(im, im)), 1e-6))


def by_matrix(m, x):
    rows = HANN * np.exp(-2j * np.pi * np.outer(np.arange(9), np.arange(16)) / 16)
    y = m.Conv(m.Unsqueeze(x, [1]), np.vstack([rows.real, rows.imag])[:, None], strides=[5], pads=[3, 3])
    return m.Add(*(m.Pow(part, 2.0) for part in m.Split(y, axis=1, outputs=2)))


def by_frames(m, x):
    frames = m.Gather(m.Pad(x, [0, 0, 0, 7]), np.arange(0, 35, 4)[:, None] + np.arange(12), axis=1)
    bins = m.DFT(m.Unsqueeze(m.Mul(frames, np.hamming(12)), [3]), 16, axis=2, onesided=1)
    return m.Transpose(m.ReduceL2(bins, axes=[-1], keepdims=0), perm=[0, 2, 1])


def log_mel(sizes):
    return lambda m, x: m.Log(m.Add(m.MatMul(BANK, sizes(m, x)), 1e-6))


def attention(m, x):
    scores = m.MatMul(x, m.Transpose(m.LayerNormalization(x, GAINS, OFFSETS), perm=[0, 2, 1]))
    return m.MatMul(guarded(m, m.Add(m.Div(scores, 2.0), np.where(CAUSAL, 0, -np.inf))), x)


def embedding(m, x):
    tokens = m.Cast(x, to=7)
    return m.Gather(random.normal(size=(20, 3)), m.Where(m.Less(tokens, 0), m.Add(tokens, 20), tokens))


EXAMPLES = [  # each with the shape of its input
    *((log_mel(sizes), [2, 40]) for sizes in (power, by_parts, by_matrix, by_frames)),
    *((build, [2, 4, 6]) for build in (layer_norm, layer_norm_by_moments, attention, embedding)),
    (lambda m, x: m.Mul(x, m.Add(1.0, cubic(m, x))), [2, 9]),
    (lambda m, x: m.InstanceNormalization(m.LpNormalization(x), GAINS, OFFSETS), [2, 6, 3]),
]
