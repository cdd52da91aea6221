import re

import numpy as np
import pytest

from opq_embed.errors import InputError
from opq_embed.ir.builder import Builder
from opq_embed.ir.sample_format import SampleFormat
from opq_embed.ops.unary import Unary
from opq_embed.readers.samples import read_samples

X = np.arange(5 * 4 * 6 * 3, dtype=np.float32).reshape(5, 4, 6, 3) % 251


def graph_of(**shapes):
    builder = Builder()
    return builder.finish([builder.add(Unary("tanh"), builder.input(*each)) for each in shapes.items()])


IMAGE = graph_of(image=(1, 4, 6, 3))


@pytest.mark.parametrize(
    "saved",
    [X, X[:, None], X.astype(np.uint8), X.astype(">f8"), X.astype(np.float16), np.asfortranarray(X)],
    ids=["plain", "batch axis", "uint8", "big-endian", "float16", "fortran"],
)
@pytest.mark.parametrize("key", [None, "x", "image", "arr_0"])
def test_every_way_of_saving_gives_the_same_samples(saved, key, tmp_path):
    path = tmp_path / ("y.npy" if key is None else "samples.npz")
    np.save(path, saved) if key is None else np.savez_compressed(path, **{key: saved})
    samples = read_samples(path, IMAGE)
    (taken,) = samples.take([4, 0])
    assert (len(samples), samples.labels, taken.dtype, taken.flags.c_contiguous) == (
        5,
        None,
        np.float32,
        True,
    )
    np.testing.assert_array_equal(taken, X[[4, 0], None])
    np.testing.assert_array_equal(np.concatenate([x for (x,) in samples.batches(2)]), X[:, None])


@pytest.mark.parametrize(
    ("given", "shape", "count"),
    [
        (X[0], (1, 4, 6, 3), 1),
        ([X], (1, 4, 6, 3), 5),
        (list(X), (1, 4, 6, 3), 5),
        (X[..., 0], (1, 1, 4, 6), 5),
        (X[:4], (2, 4, 6, 3), 2),
        ([0.5, 1.5, 2.5], (1, 1), 3),
        (np.float32(3), (), 1),
    ],
)
def test_unambiguous_shapes(given, shape, count):
    (x,) = read_samples(given, graph_of(x=shape)).take(range(count))
    np.testing.assert_array_equal(x, np.reshape(given, (count, *shape)))


def test_a_tflite_input_also_goes_by_its_signature_name():
    graph = graph_of(**{"serving_default_a:0": (1, 2), "serving_default_b:0": (1, 2)})
    samples = read_samples({"b": np.ones((4, 2)), "serving_default_a:0": np.zeros((4, 2))}, graph)
    assert [x.mean() for x in samples.take([0])] == [0, 1]


def test_several_inputs_go_by_name():
    graph = graph_of(y=(1, 2), state=(1, 3))
    samples = read_samples({"state": np.ones((4, 3)), "y": np.zeros((4, 2))}, graph)
    assert [x.mean() for x in samples.take([0])] == [0, 1]
    assert samples.labels is None
    with pytest.raises(InputError, match="an array named for each of its inputs: 'y', 'state'"):
        read_samples(np.ones((4, 3)), graph)
    with pytest.raises(InputError, match="4 for 'y', 3 for 'state'"):
        read_samples([np.zeros((4, 2)), np.ones((3, 3))], graph)


@pytest.mark.parametrize("y", [[2, 0, 1, 1, 0], [[2.0], [0], [1], [1], [0]], np.eye(3)[[2, 0, 1, 1, 0]]])
def test_labels(y):
    assert read_samples({"x": X, "y": y}, IMAGE).labels.tolist() == [2, 0, 1, 1, 0]


PETS = ["dog", "cat", "dog", "newt", "cat"]
CLASSIFIER = graph_of(x=(1, 3))


@pytest.mark.parametrize("y", [PETS, np.array(PETS, "S"), np.array(PETS)[:, None], list("10120")])
def test_text_labels_are_numbered_as_training_tools_do(y, tmp_path):
    np.savez(tmp_path / "pets.npz", x=np.ones((5, 3)), y=y, files=PETS)
    assert read_samples(tmp_path / "pets.npz", CLASSIFIER, needs_labels=True).labels.tolist() == [
        1,
        0,
        1,
        2,
        0,
    ]


@pytest.mark.parametrize(("y", "classes"), [(PETS, "Newt, dog, emu, cat"), ([7, 9, 7, 5, 9], "5,7,8,9")])
def test_classes_give_the_models_order(y, classes):
    samples = read_samples(
        {"x": np.ones((5, 3)), "y": y}, CLASSIFIER, SampleFormat.of({"classes": classes}), needs_labels=True
    )
    assert samples.labels.tolist() == [1, 3, 1, 0, 3]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, 2], "there are 5 samples"),
        ([0, 1, np.nan, 1, 1], "sample 2 has no number"),
        (["a", "b", "", "c", "a"], "sample 2 has no label"),
        (list("ababa"), "name 2 classes .'a', 'b'., and the model has 3.*--classes"),
        (np.array(PETS, object), "pickled"),
        (np.ones(5, complex), "complex128"),
    ],
)
def test_faulty_labels_stop_only_what_needs_them(y, message, tmp_path):
    np.savez(path := tmp_path / "bad.npz", x=np.ones((5, 3)), y=y)
    samples = read_samples(path, CLASSIFIER)
    assert (len(samples), samples.labels, samples.targets) == (5, None, None)
    assert re.search(f"not used: .*{message}", samples.notes[0])
    with pytest.raises(InputError, match=f"bad.npz: .*{message}"):
        read_samples(path, CLASSIFIER, needs_labels=True)


@pytest.mark.parametrize(("order", "are_kept"), [([0, 1, 2], True), ([1, 2, 0], False)])
def test_names_steer_a_fit_only_if_the_float_model_bears_them_out(order, are_kept):
    numbers = np.arange(30) % 3
    samples = read_samples(
        {"x": np.eye(3)[numbers], "y": np.array(["a", "b", "c"])[order][numbers]}, CLASSIFIER
    )
    assert samples.targets is None
    if are_kept:
        assert (samples.labels.tolist(), samples.format.classes) == (numbers.tolist(), ("a", "b", "c"))
    else:
        assert (samples.labels, samples.format.classes) == (None, None)
        assert "agrees with only 0%" in samples.notes[0]


def test_regression_targets_are_not_labels():
    assert read_samples({"x": X, "y": np.linspace(0, 1, 5)}, IMAGE).labels is None


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (
            {"x": X.transpose(0, 3, 1, 2)},
            r"\[5, 3, 4, 6\], but the model expects \[N, 4, 6, 3\].*channels-first, and",
        ),
        ({"x": X.reshape(5, -1)}, "The sizes agree"),
        ({"x": X[:, :2]}, r"expects \[N, 4, 6, 3\]"),
        ({"x": X[:0]}, "'x' is empty"),
        ({"x": np.where(X == 100, np.nan, X)}, "sample 1 of 'x' holds NaN"),
        ({"x": X.astype(float) * 1e300}, "sample 0 of 'x' holds NaN, infinity or a value past float32"),
        ({"x": X.astype(str)}, "'x' holds <U32 values, not real numbers"),
        ({"x": X.astype(object)}, "pickled Python objects"),
        ({"x_train": X, "x_test": X}, "'x_train', 'x_test'. Call the samples 'x'"),
    ],
)
def test_bad_samples_name_the_file_and_the_cause(arrays, message, tmp_path):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=f"bad.npz: .*{message}"):
        read_samples(tmp_path / "bad.npz", IMAGE)


def test_channels_last_samples_for_a_channels_first_model():
    with pytest.raises(InputError, match=r"np.moveaxis\(x, -1, 1\)"):
        read_samples(X, graph_of(x=(1, 3, 4, 6)))
