"""From files as people have them to the C, and on to `evaluate`."""

import json

import numpy as np
import pytest
import soundfile
from builds import STRICT
from PIL import Image
from source_models import OnnxModel

import opq_embed
from opq_embed.cli import main
from opq_embed.ir.sample_format import SampleFormat
from opq_embed.run.evaluate import evaluate
from opq_embed.target.programs import run_tool
from opq_embed.target.runner import run_program
from opq_embed.target.toolchain import host_compiler

COUNT = 48


def network(folder, shape, outputs=3, softmax=False):
    """The model's file, and its one matrix."""
    m = OnnxModel()
    weights = np.float32(np.random.default_rng(1).normal(0, 0.3, (outputs, np.prod(shape))))
    y = m.Gemm(m.Flatten(m.input([1, *shape])), weights, np.zeros(outputs, np.float32), transB=1)
    return m.save(folder, m.Softmax(y) if softmax else y), weights


def table(folder, random):
    x = np.float32(random.normal(size=(COUNT, 8, 3)))
    rows = ("\n" + ";".join(map(str, row)).replace(".", ",") for row in x.reshape(-1, 3))
    (folder / "walk.csv").write_text("\ufeffA walk\n\nx;y;z" + "".join(rows), "utf-8")
    return x, [folder / "walk.csv"]


def images(folder, random):
    pictures = random.integers(0, 256, (COUNT, 4, 5, 3), np.uint8)
    for index, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"{index}.png")
    return np.float32(pictures.transpose(0, 3, 1, 2) / 127.5 - 1), [folder, "--pixels", "-1:1"]


def sounds(folder, random):
    clips = random.integers(-9000, 9000, (COUNT, 32), np.int16)
    for index, clip in enumerate(clips):
        soundfile.write(folder / f"{index}.wav", clip, 8000)
    return np.float32(clips / 32768), [folder, "--sample-rate", "8000", "--full-scale", "1"]


@pytest.mark.parametrize("write", [table, images, sounds])
def test_files_give_the_constants_of_their_array(write, tmp_path, capsys):
    (tmp_path / "files").mkdir()
    x, options = write(tmp_path / "files", np.random.default_rng(0))
    source, _ = network(tmp_path, x.shape[1:])
    np.save(tmp_path / "x.npy", x)
    for output, samples in (("array", [tmp_path / "x.npy"]), ("out", options)):
        words = [
            "compile",
            source,
            "--name",
            "net",
            "--no-check",
            "-o",
            tmp_path / output,
            "--calibration",
            *samples,
        ]
        assert main(list(map(str, words))) == 0
    for file in ("net_weights.h", "net.c"):
        assert (tmp_path / "out" / file).read_bytes() == (tmp_path / "array" / file).read_bytes()
    capsys.readouterr()
    # The folder remembers the scale.
    assert main(["evaluate", str(tmp_path / "out"), "--data", str(options[0]), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["outputs"] == evaluate(tmp_path / "out", x)["outputs"]


@pytest.mark.parametrize(
    ("shape", "options", "real"),
    [
        ((4, 5, 3), {"pixels": (0, 1)}, lambda p: p / 255),
        ((1, 4, 5), {"pixels": (0, 255), "bits": 32}, lambda p: p),
        (
            (3, 4, 5),
            {"pixel_mean": [0.4, 0.5, 0.6], "pixel_deviation": 0.25, "colors": "bgr"},
            lambda p: np.moveaxis((p[..., ::-1] / 255 - [0.4, 0.5, 0.6]) / 0.25, -1, 1),
        ),
    ],
)
def test_the_header_takes_a_cameras_bytes(tmp_path, shape, options, real):
    pictures = np.random.default_rng(0).integers(0, 256, (COUNT, 4, 5, min(shape)), np.uint8)
    x = real(pictures).reshape(COUNT, *shape)
    source, _ = network(tmp_path, shape)
    samples = {} if "bits" in options else {"calibration": x, "bits": 8}
    model = opq_embed.compile(source, tmp_path / "out", name="net", check=False, **options, **samples)
    (tmp_path / "main.c").write_text(
        """#include "net.h"
        #include "opq_board.h"
        int main(void) {
            uint8_t pixels[NET_INPUT0_COUNT];
            net_input0_t input[NET_INPUT0_COUNT];
            while (opq_board_read(pixels, sizeof pixels)) {
                net_input0_from_pixels(input, pixels);
                opq_board_write(input, sizeof input);
            }
            return 0;
        }
        """
    )
    flags = [*STRICT, "-fsanitize=address,undefined"]
    written = run_program(None, [tmp_path / "main.c"], [tmp_path / "out"], flags, input=pictures.tobytes())
    assert written == model.inputs[0].encoding.encode(x).tobytes()


@pytest.mark.parametrize("scale", [{}, {"pixel_mean": [0.4, 0.5, 0.6], "pixel_deviation": 0.25}])
def test_the_example_for_rows_uses_the_scale_of_pixels(tmp_path, scale):
    m, random = OnnxModel(), np.random.default_rng(0)
    filters = np.float32(random.normal(0, 0.2, (4, 3, 3, 3)))
    source = m.save(tmp_path, m.GlobalAveragePool(m.Conv(m.input([1, 3, 8, 6]), filters)))
    black = np.zeros((3, 8, 6)) - np.reshape(scale.get("pixel_mean", 0), (-1, 1, 1)) / 0.25
    x = black + random.uniform(0, 4, (COUNT, 3, 8, 6))
    model = opq_embed.compile(
        source, tmp_path / "out", calibration=x, bits=8, rows=True, check=False, **scale
    )
    files = [tmp_path / "out/example/main.c", *(tmp_path / "out").glob("*.c")]
    run_tool([*host_compiler(), *STRICT, f"-I{tmp_path / 'out'}", *files, "-o", tmp_path / "example"])
    shown = list(map(float, run_tool([tmp_path / "example"]).split()))
    assert shown == pytest.approx(model.run([black])[0].ravel(), rel=1e-5)


@pytest.mark.parametrize(
    ("peak", "pixels", "is_doubted"), [(1, "0:1", False), (255, "0:1", True), (1, "0:255", True)]
)
def test_a_scale_of_pixels_that_the_samples_belie_is_pointed_out(tmp_path, peak, pixels, is_doubted):
    x, (source, _) = np.random.default_rng(0).uniform(0, peak, (COUNT, 4, 5)), network(tmp_path, (4, 5))
    model = opq_embed.compile(source, tmp_path / "out", calibration=x, pixels=pixels, bits=8, check=False)
    assert any("pixels are given as" in note for note in model.summary["notes"]) == is_doubted


@pytest.mark.parametrize("are_folders", [True, False])
def test_the_header_names_the_classes(tmp_path, are_folders):
    source, weights = network(tmp_path, (6,))
    names, options = ['"a" *\\', "b??=%s\nc", "é1猫"], {"bits": 8, "name": "net", "check": False}
    if are_folders:
        x = np.random.default_rng(0).normal(size=(COUNT, 6))
        for label, name in enumerate(names):
            (tmp_path / "set" / name).mkdir(parents=True)
            np.savetxt(
                tmp_path / "set" / name / "1.csv", x[(x @ weights.T).argmax(1) == label], delimiter=","
            )
    options |= {"calibration": tmp_path / "set"} if are_folders else {"classes": names}
    opq_embed.compile(source, tmp_path / "out", **options)
    loop = 'for (uint32_t i = 0; i <= NET_CLASS_COUNT; i++) { printf("%s|", net_class_name(i)); }'
    for body in ("", loop):
        (tmp_path / "app.c").write_text(
            f'#include <stdio.h>\n#include "net.h"\nint main(void) {{ {body} }}\n'
        )
        run_tool(
            [*host_compiler(), *STRICT, f"-I{tmp_path / 'out'}", tmp_path / "app.c", "-o", tmp_path / "app"]
        )
        assert (names[2].encode() in (tmp_path / "app").read_bytes()) == bool(body)
    assert run_tool([tmp_path / "app"]) == "|".join([*names, "", ""])


def test_evaluate_gives_each_classes_recall(tmp_path, capsys):
    source, weights = network(tmp_path, (6,), softmax=True)
    x = np.float32(np.random.default_rng(0).normal(size=(200, 6)))
    model = opq_embed.compile(source, tmp_path / "out", calibration=x, bits=2, check=False)
    exact, rough = (x @ weights.T).argmax(1), model.run_batch([x])[0][:, 0].argmax(1)
    truth = np.where(np.arange(200) % 9, exact, 0)
    names = np.array(["walk", "idle", "run"])
    np.savetxt(tmp_path / "test.csv", np.c_[x.astype(str), names[truth]], "%s", ",")
    words = [
        "evaluate",
        str(tmp_path / "out"),
        "--data",
        str(tmp_path / "test.csv"),
        "--classes",
        ",".join(names),
    ]
    assert main(words) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert (exact != rough).any()
    for label, name in enumerate(names):
        recalls = [f"{100 * np.mean(each[truth == label] == label):.2f}%" for each in (exact, rough)]
        assert [name, str(np.sum(truth == label)), *recalls] in lines


@pytest.mark.parametrize("outputs", [1, 2])
def test_evaluate_gives_rmse_and_r_squared_against_targets(tmp_path, outputs):
    source, weights = network(tmp_path, (6,), outputs)
    x = np.float32(np.random.default_rng(0).normal(0, 9, size=(600, 6)))
    model = opq_embed.compile(source, tmp_path / "out", calibration=x, bits=3, check=False)
    y = np.rint(x @ weights.T)  # whole numbers, which are still no classes
    (output,) = evaluate(model.folder, {"x": x, "y": y})["outputs"]
    assert output["classes"] == []
    for prefix, answers in (("source_", x @ weights.T), ("", model.run_batch([x])[0][:, 0])):
        squares = np.mean((answers - y) ** 2, axis=0)
        assert [row[f"{prefix}rmse"] for row in output["targets"]] == pytest.approx(np.sqrt(squares), 1e-4)
        assert [row[f"{prefix}r2"] for row in output["targets"]] == pytest.approx(
            1 - squares / y.var(0), 1e-4
        )


def test_remembered_targets_name_the_rows_and_may_be_absent(tmp_path):
    source, weights = network(tmp_path, (4,), 2)
    x = np.random.default_rng(0).normal(size=(COUNT, 4))
    np.savetxt(tmp_path / "all.csv", np.c_[x, x @ weights.T], delimiter=",", header="a,b,c,d,heat,damp")
    np.savetxt(tmp_path / "field.csv", x, delimiter=",", header="a,b,c,d")
    options = {"calibration": tmp_path / "all.csv", "labels": "heat,damp", "bits": 8, "check": False}
    folder = opq_embed.compile(source, tmp_path / "out", **options).folder
    (output,) = evaluate(folder, tmp_path / "all.csv")["outputs"]
    assert [row["name"] for row in output["targets"]] == ["heat", "damp"] and output["agreement"] is None
    assert evaluate(folder, tmp_path / "field.csv")["outputs"][0]["targets"] == []
    with pytest.raises(opq_embed.InputError, match="--labels names 'heat'"):
        evaluate(folder, tmp_path / "field.csv", format=SampleFormat(labels=("heat",)))
