"""Export small models with the real tools: `python real_exports.py FOLDER [TOOL ...]`.

It needs torch, onnxscript, tensorflow, tf2onnx, skl2onnx and onnxruntime, so CI does not run it.
`benchmarks/corpus.py FOLDER` then checks each model. The tool `advice` runs the lines that errors suggest.
"""

import contextlib
import runpy
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np

rng = np.random.default_rng(0)


def torch_exports():
    import torch
    from torch import nn
    from torch.nn import functional as F

    class Formula(nn.Module):
        def __init__(self, function, *layers):
            super().__init__()
            self.function, self.layers = function, nn.ModuleList(layers)

        def forward(self, x):
            return self.function(x, *self.layers)

    def conv(inputs=3, outputs=4, **more):
        return nn.Conv2d(inputs, outputs, 3, padding=1, **more)

    def last_step(layer):
        return Formula(lambda x, rnn, head: head(rnn(x)[0][:, -1]), layer, nn.LazyLinear(2))

    def cell_loop(x, cell):
        state = None
        for step in x.unbind(1):
            state = cell(step, state)
        return state[0]

    def yolo(x, head):
        grid = torch.stack(torch.meshgrid(torch.arange(8), torch.arange(8), indexing="ij"), -1)
        xy, size, rest = head(x).view(1, 2, 6, 8, 8).permute(0, 1, 3, 4, 2).sigmoid().split((2, 2, 2), -1)
        return torch.cat([(xy * 2 + grid) * 4, (size * 2) ** 2 * 3, rest], -1).view(1, -1, 6)

    def assigned(x, layer):
        y = layer(x).sigmoid().clone()
        y[:, :2] = y[:, :2] * 2 - 0.5
        return y

    def peaks(x, layer):
        heat = layer(x).sigmoid()
        return heat * (F.max_pool2d(heat, 3, 1, 1) == heat).float()

    image, sequence, vector = (1, 3, 8, 8), (1, 6, 3), (1, 8)
    activations = (
        "CELU SELU Softplus Softsign Mish SiLU Hardtanh LogSigmoid Tanhshrink Softshrink GLU PReLU Softmin"
    )
    models = {
        **{
            name: (nn.Sequential(nn.Linear(8, 8), getattr(nn, name)()), vector)
            for name in activations.split()
        },
        "rnn": (last_step(nn.RNN(3, 8, 2, batch_first=True, bidirectional=True)), sequence),
        "rnn_relu": (last_step(nn.RNN(3, 8, nonlinearity="relu", batch_first=True)), sequence),
        "lstm": (last_step(nn.LSTM(3, 8, 2, batch_first=True, bidirectional=True)), sequence),
        "gru": (last_step(nn.GRU(3, 8, batch_first=True)), sequence),
        "lstm_cell": (Formula(cell_loop, nn.LSTMCell(3, 8)), sequence),
        "bilinear": (nn.Sequential(conv(), nn.Upsample(scale_factor=2, mode="bilinear")), image),
        "corners": (nn.Sequential(conv(), nn.UpsamplingBilinear2d(size=(11, 5))), image),
        "linear_1d": (
            nn.Sequential(nn.Conv1d(6, 4, 1), nn.Upsample(scale_factor=3, mode="linear")),
            sequence,
        ),
        "adaptive_pool": (nn.Sequential(conv(), nn.AdaptiveAvgPool2d(2), nn.AdaptiveMaxPool2d(1)), image),
        "lp_pool": (nn.Sequential(conv(), nn.LPPool2d(2, 2)), image),
        "shuffles": (
            nn.Sequential(conv(), nn.ChannelShuffle(2), nn.PixelShuffle(2), nn.PixelUnshuffle(4)),
            image,
        ),
        "instance_norm": (nn.Sequential(conv(), nn.InstanceNorm2d(4, affine=True)), image),
        "group_norm": (nn.Sequential(conv(), nn.GroupNorm(2, 4)), image),
        "response_norm": (nn.Sequential(conv(), nn.LocalResponseNorm(3)), image),
        "batch_norm_1d": (nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.BatchNorm1d(8), nn.Dropout()), vector),
        "weight_norm": (
            nn.utils.parametrizations.weight_norm(nn.Conv1d(6, 4, 2, dilation=2, groups=2)),
            sequence,
        ),
        "paddings": (nn.Sequential(conv(padding_mode="reflect"), conv(4, padding_mode="circular")), image),
        "conv_3d": (
            nn.Sequential(nn.Conv3d(2, 4, 3, padding=1), nn.MaxPool3d(2), nn.Conv3d(4, 2, 2)),
            (1, 2, 4, 6, 6),
        ),
        "yolo": (Formula(yolo, conv(3, 12)), image),
        "assigned": (Formula(assigned, conv()), image),
        "peaks": (Formula(peaks, conv()), image),
        "statistics": (
            Formula(lambda x: torch.cat([x.mean(1), x.std(1), x.amax(1), x.abs().sum(1)], 1)),
            sequence,
        ),
        "norms": (Formula(lambda x: x.norm(1, 1) + x.norm(2, 1) + x.logsumexp(1) + x.prod(1)), sequence),
        "cumulative": (Formula(lambda x: x.cumsum(1).flip(1).roll(2, 1).diff(dim=1)), sequence),
        "best": (Formula(lambda x, layer: layer(x).max(1), nn.Linear(8, 4)), vector),
        "top_1": (Formula(lambda x, layer: layer(x).topk(1), nn.Linear(8, 4)), vector),
        "einsum": (
            Formula(lambda x, layer: torch.einsum("btc,dc->bdt", x, layer.weight), nn.Linear(3, 4)),
            sequence,
        ),
        "unfold": (Formula(lambda x: x.unfold(1, 4, 2)), vector),
        "whole_numbers": (
            Formula(lambda x: ((4 * x).round().long(), (4 * x).int(), (4 * x).floor())),
            vector,
        ),
    }
    for name, (model, shape) in models.items():
        example = torch.randn(shape)
        model.eval()(example)
        for suffix, options in (("dynamo", {}), ("script", {"dynamo": False})):
            yield (
                f"torch_{name}_{suffix}.onnx",
                lambda path, m=model, x=example, o=options: torch.onnx.export(m.eval(), (x,), path, **o),
            )


def keras_exports():
    import keras
    import tensorflow as tf
    from keras import layers as L

    def convert(model, path, flex=False, samples=None):
        converter = tf.lite.TFLiteConverter.from_keras_model(model)
        if flex:
            converter.target_spec.supported_ops = [
                tf.lite.OpsSet.TFLITE_BUILTINS,
                tf.lite.OpsSet.SELECT_TF_OPS,
            ]
        if samples is not None:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: ([x] for x in samples)
        path.write_bytes(converter.convert())

    def with_batch_of_one(model):
        x = keras.Input(batch_shape=(1, *model.input_shape[1:]))
        return keras.Model(x, model(x))

    image, sequence = (8, 8, 3), (6, 3)
    recurrent = {
        "lstm": [L.LSTM(8, return_sequences=True), L.LSTM(4)],
        "gru": [L.Bidirectional(L.GRU(8, return_sequences=True)), L.GRU(4, reset_after=False)],
        "simple_rnn": [L.SimpleRNN(8, return_sequences=True), L.SimpleRNN(4, activation="relu")],
        "masked": [L.Masking(), L.Bidirectional(L.LSTM(8, return_sequences=True)), L.GRU(4)],
        "masked_pool": [L.Masking(), L.SimpleRNN(8, return_sequences=True), L.GlobalAveragePooling1D()],
        "relu_lstm": [L.LSTM(8, activation="relu"), L.RepeatVector(3), L.TimeDistributed(L.Dense(2))],
        "unrolled": [L.GRU(8, unroll=True)],
    }
    activations = "selu softplus softsign mish swish hard_sigmoid celu relu6 exponential"
    others = {
        "activations": ((8,), [L.Dense(8, activation=name) for name in activations.split()]),
        "conv_1d": (sequence, [L.Conv1D(6, 2, groups=3, padding="causal", dilation_rate=2), L.MaxPool1D()]),
        "separable_1d": (sequence, [L.SeparableConv1D(4, 3, dilation_rate=2), L.Conv1DTranspose(2, 3, 2)]),
        "dilated": (
            image,
            [L.Conv2D(4, 3, dilation_rate=2, padding="same"), L.DepthwiseConv2D(2, dilation_rate=3)],
        ),
        "bilinear": (image, [L.Conv2D(4, 3), L.UpSampling2D(interpolation="bilinear"), L.Resizing(5, 7)]),
        "upsampling": (
            image,
            [L.Rescaling(0.5, 1), L.UpSampling2D(), L.Cropping2D(1), L.Conv2DTranspose(2, 3, 2)],
        ),
        "norms": (
            image,
            [L.Conv2D(4, 3, activation="relu"), L.BatchNormalization(), L.GroupNormalization(2), L.PReLU()],
        ),
        "conv_3d": (
            (4, 6, 6, 2),
            [L.Conv3D(4, 3, padding="same"), L.MaxPool3D(), L.GlobalAveragePooling3D()],
        ),
    }
    for name, (shape, stack) in (
        {name: (sequence, each) for name, each in recurrent.items()} | others
    ).items():
        model = keras.Sequential([keras.Input(shape), *stack])
        yield f"keras_{name}.tflite", lambda path, m=model, n=name: convert(m, path, flex=n in recurrent)
        yield (
            f"keras_{name}.onnx",
            lambda path, m=model, s=shape: (m(np.zeros((1, *s))), m.export(path, format="onnx")),
        )
        if name in recurrent:
            yield f"keras_{name}_one.tflite", lambda path, m=model: convert(with_batch_of_one(m), path)
        else:
            samples = rng.uniform(-2, 2, (20, 1, *shape)).astype(np.float32)
            yield f"keras_{name}_int8.tflite", lambda path, m=model, x=samples: convert(m, path, samples=x)


def sklearn_exports():
    import skl2onnx
    from sklearn import decomposition, linear_model, neural_network, pipeline, preprocessing, svm
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.naive_bayes import GaussianNB

    x = rng.normal(size=(60, 5)).astype(np.float32)
    two, three = (x[:, 0] > 0) * 7, x[:, :3].argmax(1)
    logistic, scalers = linear_model.LogisticRegression, preprocessing
    models = {
        "logistic_2": (logistic(), two),
        "logistic_3": (
            pipeline.make_pipeline(scalers.StandardScaler(), decomposition.PCA(4), logistic()),
            three,
        ),
        "logistic_text": (
            pipeline.make_pipeline(scalers.MinMaxScaler(), logistic()),
            np.array(list("abc"))[three],
        ),
        "sgd": (linear_model.SGDClassifier(loss="log_loss", alpha=0.1), three),
        "ridge_2": (linear_model.RidgeClassifier(), two),
        "ridge_3": (linear_model.RidgeClassifier(), three),
        "perceptron": (linear_model.Perceptron(), two),
        "svc_2": (svm.LinearSVC(), two),
        "svc_3": (pipeline.make_pipeline(scalers.Normalizer(), svm.LinearSVC()), three),
        "discriminant": (LinearDiscriminantAnalysis(), three),
        "bayes": (GaussianNB(), three),
        "mlp": (neural_network.MLPClassifier(8, max_iter=20), two),
        "regression": (linear_model.LinearRegression(), x[:, :2] * 2),
        "lasso": (pipeline.make_pipeline(scalers.RobustScaler(), linear_model.Lasso(0.1)), x[:, 0]),
        "polynomial": (pipeline.make_pipeline(scalers.PolynomialFeatures(), linear_model.Ridge()), x[:, 0]),
        "poisson": (linear_model.PoissonRegressor(), np.exp(x[:, 0])),
        "svr": (svm.SVR(kernel="linear"), x[:, 0]),
        "svr_rbf": (svm.SVR(), x[:, 0]),
    }
    for name, (model, y) in models.items():
        yield (
            f"sklearn_{name}.onnx",
            lambda path, m=model, y=y: path.write_bytes(
                skl2onnx.to_onnx(m.fit(x, y), x[:1]).SerializeToString()
            ),
        )


def advice_exports():
    import keras
    import onnx
    import skl2onnx
    import tensorflow as tf
    import torch
    from sklearn.linear_model import LogisticRegression

    lines = runpy.run_path(Path(__file__).parents[2] / "opq_embed/readers/refusals.py")["EXPORT_LINES"]
    names = {"Path": Path, "keras": keras, "onnx": onnx, "skl2onnx": skl2onnx, "tf": tf, "torch": torch}
    names |= {
        "n_fft": 64,
        "hop_length": 32,
        "window": torch.hann_window(64),
        "frame_length": 64,
        "frame_step": 32,
    }

    def run(path, line, **values):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            exec(lines[line], names | values)
            if path.suffix == ".onnx":
                onnx.save(onnx.load("model.onnx"), path)
            else:
                path.write_bytes(Path("model.tflite").read_bytes())

    class Spectrum(torch.nn.Module):
        def forward(self, x):
            return eval(lines["torch_stft"], names | {"x": x}).square().sum(-1)

    L, features = keras.layers, rng.normal(size=(20, 4)).astype(np.float32)
    spectrum = L.Lambda(lambda x: eval(lines["keras_stft"], names | {"x": x}))
    dropping = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout())
    grouped = keras.Sequential([keras.Input((6, 4)), L.Conv1D(4, 2, groups=2), L.GRU(3)])
    for name, line, values in (
        ("torch.onnx", "torch", {"model": dropping, "example": torch.ones(1, 4)}),
        ("torch_stft.onnx", "torch", {"model": Spectrum(), "example": torch.ones(1, 256)}),
        ("keras.tflite", "keras", {"model": grouped}),
        ("keras_stft.tflite", "keras", {"model": keras.Sequential([keras.Input((256,)), spectrum])}),
        (
            "sklearn.onnx",
            "sklearn",
            {"model": LogisticRegression().fit(features, features[:, 0] > 0), "example": features[:1]},
        ),
    ):
        yield f"advice_{name}", lambda path, line=line, values=values: run(path, line, **values)


if __name__ == "__main__":
    folder, tools = Path(sys.argv[1]).absolute(), sys.argv[2:] or ("torch", "keras", "sklearn", "advice")
    folder.mkdir(exist_ok=True)
    for tool in tools:
        for name, export in globals()[f"{tool}_exports"]():
            try:
                (folder / name).exists() or export(folder / name)
            except Exception:  # the tools cannot export everything
                print(f"{name} was not exported: {traceback.format_exc().splitlines()[-1][:200]}")
