"""CSV, image and WAV files give the values of the arrays that they stand for."""

import csv

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from opq_embed.errors import InputError
from opq_embed.ir.builder import Builder
from opq_embed.ir.sample_format import SampleFormat
from opq_embed.ops.unary import Unary
from opq_embed.readers.recorded import sheet
from opq_embed.readers.samples import read_samples

RANDOM = np.random.default_rng(0)


def read(path, *shapes, **options):
    builder = Builder()
    graph = builder.finish(
        [builder.add(Unary("tanh"), builder.input(f"x{at}", each)) for at, each in enumerate(shapes)]
    )
    return read_samples(path, graph, SampleFormat.of(options), needs_labels=True)


def values(samples):
    return samples.take(slice(None))[0][:, 0]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="data.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


TABLE = np.float32([[1.5, -2, 3e3], [0.25, 5, -6.125], [7, 8.75, 9], [1234.5, 0, 1e-3]])
PLAIN = "1.5,-2,3000\n0.25,5,-6.125\n7,8.75,9\n1234.5,0,1e-3\n"
GERMAN = PLAIN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "a,b,c\n" + PLAIN,
        "x,y,z\n" + PLAIN,
        "0,1,2\n" + PLAIN,
        "# a,b,c\n" + PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r").strip(),
        "Pump 7, March\nRate,100\n\na,b,c\nm,s,°C\n" + PLAIN,
        "Pump 7,,\n" + PLAIN,
        ("a,b,°C\n" + PLAIN).encode("cp1252"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", "   ").replace("\n", " \n "),
        PLAIN.replace(",", ", ").replace("\n", ",\n"),
        PLAIN.replace(",", ",\t"),
        PLAIN.replace("\n", "\n\n,,\n  \n"),
        PLAIN.replace("-2", "−2"),
        "a;b;c\n" + GERMAN,
        "sep=;\n" + GERMAN,
        GERMAN.replace(";", "\t"),
        "".join('"' + line.replace(";", '","') + '"\n' for line in GERMAN.splitlines()),
        ",a,b,c\n" + "".join(f"{at},{line}\n" for at, line in enumerate(PLAIN.splitlines())),
        "Time (ms),a,b,c\n" + "".join(f"{at}0,{line}\n" for at, line in enumerate(PLAIN.splitlines())),
    ],
)
def test_a_table_as_people_save_it(saved, text):
    samples = read(saved(text), (1, 3))
    np.testing.assert_array_equal(values(samples), TABLE)
    assert samples.targets is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN.replace("8.75", ""), "line 3: column 2 is empty"),
        ("a,b,c\n" + PLAIN.replace("1.5", "n/a"), "line 2: 'a' holds 'n/a'"),
        (PLAIN.replace("1.5", "#N/A"), "line 1: column 1 holds '#N/A'"),
        (PLAIN.replace("8.75", "nan"), "line 3: .* not a plain, finite number"),
        (PLAIN.replace("8.75", "8_75"), "line 3: .*'8_75'"),
        (PLAIN + "1,2\n" + PLAIN, "line 5: it has 2 cells"),
        ("1,(2),3\n4,(5),6\n", r"line 1: column 2 holds '\(2\)'"),
        (PLAIN.replace("3000", '"3,000"'), "'3,000'.* cannot both"),
        ("1;2.500;3\n4;5;6.000\n", "line 1: '2.500' may hold thousands or decimals"),
        ('1,"2,500",3\n4,5,6\n', "'2,500' may hold thousands"),
        (PLAIN.replace("\n", ",1\n"), "4 columns of inputs .* takes 3 values a row.*--labels"),
        ("time,a,b\n" + PLAIN, "2 columns of inputs .* without the times or text in 'time'"),
        ("a,b,y\n" + PLAIN, "2 columns of inputs"),
        ("label,a,b,c\nu,1,2,3\nv,1,2,3\nTotal,2,4,6\n", "line 4: the row 'Total' is not a sample"),
        ("a,b,c\n", "no rows of numbers"),
        ("\n\n", "no rows of numbers"),
        (PLAIN.encode("utf-16"), "UTF-16"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(saved, text, message):
    with pytest.raises(InputError, match=f"data.csv: .*{message}"):
        read(saved(text), (1, 3))


@settings(max_examples=40)
@given(st.text('019.,;\t\n\r "#a-e', max_size=60))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_text(text)
    try:
        assert np.isfinite(values(read(path, (1, 2)))).all()
    except InputError as error:
        assert str(error).startswith(str(path))


@pytest.mark.parametrize(
    ("header", "labels", "options"),
    [
        ("a,b,c,Label\n", "2011", {}),
        ("a,b,c,y\n", "2011", {}),
        ("400,410,420,class\n", "wuvv", {}),
        ("a,b,c,species\n", "wuvv", {}),
        ("", "wuvv", {}),
        ("", "2011", {"labels": "4"}),
        ("id,b,c,state\n", "2011", {"labels": "State", "columns": "id,2-3"}),
    ],
)
def test_a_column_of_labels(saved, header, labels, options):
    rows = "".join(f"{line},{label}\n" for line, label in zip(PLAIN.splitlines(), labels, strict=True))
    samples = read(saved(header + rows), (1, 3), **options)
    np.testing.assert_array_equal(values(samples), TABLE)
    assert samples.labels.tolist() == [2, 0, 1, 1]


def test_several_inputs_and_targets_stand_side_by_side(saved):
    first, second = read(saved(PLAIN), (1, 1), (1, 2)).take([3, 0])
    np.testing.assert_array_equal(np.concatenate([first, second], 2)[:, 0], TABLE[[3, 0]])
    np.testing.assert_array_equal(
        np.float32(read(saved(PLAIN), (1, 1), labels="3,1").targets), TABLE[:, [2, 0]]
    )


@pytest.mark.parametrize("step", [None, 3, 11])
@pytest.mark.parametrize("is_planar", [False, True])
def test_a_long_recording_is_cut_into_windows(tmp_path, monkeypatch, step, is_planar):
    monkeypatch.setattr(sheet, "_CELLS_AT_ONCE", 50)
    rows = np.float32(RANDOM.normal(size=(300, 3)))
    with (tmp_path / "walk.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["x", "y", "z", "label"], *([*row, at // 100] for at, row in enumerate(rows))]
        )
    samples = read(tmp_path / "walk.csv", (1, 3, 8) if is_planar else (1, 8, 3), window_step=step)
    windows = np.lib.stride_tricks.sliding_window_view(rows, 8, axis=0)[:: step or 8]
    np.testing.assert_array_equal(values(samples), windows if is_planar else windows.swapaxes(1, 2))
    assert samples.labels.tolist() == [(start + 7) // 100 for start in range(0, 293, step or 8)]


def test_no_window_spans_two_files_and_columns_go_by_heading(saved, tmp_path):
    saved("a,b\n1,2\n3,4\n5,6\n7,8\n", "idle/1.csv")
    saved("b,a\n2,1\n4,3\n6,5\n", "walk/1.csv")
    samples = read(tmp_path, (1, 3, 2), classes="walk,idle")
    assert values(samples).tolist() == [[[1, 2], [3, 4], [5, 6]]] * 2
    assert samples.labels.tolist() == [1, 0]


def test_subfolders_that_are_no_classes_stop_nothing(saved, tmp_path):
    for day in ("monday", "tuesday"):
        saved(PLAIN, f"{day}/1.csv")
    samples = read(tmp_path, (1, 3))
    assert (len(samples), samples.labels) == (8, None) and "name 2 classes" in samples.notes[-1]
    with pytest.raises(InputError, match="and not 'tuesday'"):
        read(tmp_path, (1, 3), classes="monday,friday,sunday")


PICTURES = RANDOM.integers(0, 256, (12, 5, 6, 3), np.uint8)


@pytest.fixture
def pictures(tmp_path):
    for index, picture in enumerate(PICTURES):
        folder = tmp_path / "set" / ("cat" if index < 11 else "dog")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / f"frame{index}.{('png', 'BMP', 'tiff')[index % 3]}")
    for stray in ("cat/._frame1.png", "cat/Thumbs.db", "index.csv"):
        (tmp_path / "set" / stray).write_text("no picture")
    return tmp_path


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((1, 5, 6, 3), {"pixels": "0:255"}, PICTURES),
        ((1, 3, 5, 6), {"pixels": "-1:1"}, PICTURES.transpose(0, 3, 1, 2) / 127.5 - 1),
        ((1, 5, 6, 3), {"pixels": (0, 1), "colors": "BGR"}, PICTURES[..., ::-1] / 255),
        (
            (1, 5, 6, 3),
            {"pixel_mean": "0.4,0.5,0.6", "pixel_deviation": 0.25},
            (PICTURES / 255 - [0.4, 0.5, 0.6]) / 0.25,
        ),
    ],
)
def test_images_take_the_inputs_layout_and_the_given_scale(pictures, shape, options, expected):
    samples = read(pictures, shape, classes="dog,cat", **options)
    np.testing.assert_allclose(values(samples), expected, atol=1e-6)
    assert samples.labels.tolist() == [1] * 11 + [0]


@pytest.mark.parametrize("shape", [(1, 1, 5, 6), (1, 5, 6, 1), (1, 30)])
def test_a_grey_input_gets_the_luma(pictures, shape):
    grey = values(read(pictures, shape, pixels="0:255", classes="cat,dog"))
    np.testing.assert_allclose(grey.reshape(12, 5, 6), PICTURES @ [0.299, 0.587, 0.114], atol=0.51)


def test_a_photograph_is_turned_upright_and_then_stretched_or_cropped(tmp_path):
    wide = np.zeros((40, 120), np.uint8)
    wide[:, :30] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned clockwise
    Image.fromarray(np.rot90(wide)).save(tmp_path / "a.jpg", exif=exif)
    stretched, cropped = (
        values(read(tmp_path, (1, 8, 8), pixels="0:1", resize=how))[0] for how in (None, "crop")
    )
    assert stretched[:, 0].min() > 0.95 and stretched[:, 3:].max() < 0.05 and cropped.max() < 0.05


def test_images_that_cannot_be_used_are_named(pictures):
    with pytest.raises(InputError, match=r"never guessed.*--pixels 0:1"):
        read(pictures, (1, 5, 6, 3))
    with pytest.raises(InputError, match="--sample-rate applies only"):
        read(pictures, (1, 5, 6, 3), pixels="0:1", sample_rate=8000)
    with pytest.raises(InputError, match="not one grey, RGB or RGBA picture"):
        read(pictures, (1, 5, 6, 7), pixels="0:1")
    Image.fromarray(np.full((5, 6), 4000, np.uint16)).save(bad := pictures / "set/dog/bad.png")
    with pytest.raises(InputError, match=r"bad\.png: its pixels have over 8 bits"):
        read(pictures, (1, 5, 6, 3), pixels="0:1")
    bad.write_bytes(bad.read_bytes()[:45])
    with pytest.raises(InputError, match=r"bad\.png: cannot read this image"):
        read(pictures, (1, 5, 6, 3), pixels="0:1")


SOUND = RANDOM.integers(-32768, 32768, (250, 2), np.int16)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_32", "FLOAT"])
def test_sound_is_scaled_cut_and_padded(tmp_path, subtype):
    samples = SOUND / 32768 if subtype == "FLOAT" else SOUND
    soundfile.write(tmp_path / "1.wav", samples, 8000, subtype)
    soundfile.write(tmp_path / "2.WAV", samples[:60], 8000, subtype)
    windows = np.stack([SOUND[:100], SOUND[100:200], SOUND[150:], np.pad(SOUND[:60], ((0, 40), (0, 0)))])
    mono = values(read(tmp_path, (1, 100), sample_rate=8000, full_scale=1))
    np.testing.assert_array_equal(mono, windows.mean(2) / 32768)
    stereo = values(read(tmp_path, (1, 2, 100), sample_rate=8000, full_scale=32768))
    np.testing.assert_array_equal(stereo, windows.swapaxes(1, 2))


def test_integers_that_were_saved_as_floats_are_not_scaled_again(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.float32(SOUND), 8000, "FLOAT")
    with pytest.raises(InputError, match="float file run from -1 to 1"):
        read(tmp_path, (1, 100), sample_rate=8000, full_scale=32768)


def test_sound_is_resampled_without_aliases(tmp_path):
    def tone(hertz, rate):
        return 0.4 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)

    soundfile.write(tmp_path / "a.wav", tone(440, 44100) + tone(9000, 44100), 44100)
    (heard,) = values(read(tmp_path / "a.wav", (1, 8000), sample_rate=8000, full_scale=1))
    np.testing.assert_allclose(heard[200:-200], tone(440, 8000)[200:-200], atol=1e-3)


def test_sound_that_cannot_be_used_is_named(tmp_path, saved):
    soundfile.write(tmp_path / "a.wav", SOUND, 8000)
    with pytest.raises(InputError, match=r"never guessed.*a\.wav has 8000"):
        read(tmp_path, (1, 100), sample_rate=8000)
    with pytest.raises(InputError, match="takes features and not sound"):
        read(tmp_path, (1, 49, 10, 1))
    with pytest.raises(InputError, match=r"b\.wav: cannot read this sound"):
        read(saved("RIFF?", "b.wav").parent, (1, 100), sample_rate=8000, full_scale=1)


@pytest.mark.parametrize(
    "options",
    [
        {"pixels": "255"},
        {"pixels": "1:1"},
        {"pixels": "0:nan"},
        {"sample_rate": 0.5},
        {"classes": "a,a"},
        {"colors": "yuv"},
    ],
)
def test_a_wrong_option_is_refused(options):
    with pytest.raises(InputError, match=f"--{next(iter(options)).replace('_', '-')} takes"):
        SampleFormat.of(options)


def labelled(labels, header="a,b,c,label"):
    return "\n".join([header, *(f"{row},{each}" for row, each in zip(PLAIN.split(), labels, strict=True))])


def test_classes_counted_from_one_are_never_scored_as_from_zero(saved):
    samples = read(saved(labelled("3122")), (1, 3))
    assert (
        samples.labels is None and "run from 1 to 3, and the model's classes from 0 to 2" in samples.notes[1]
    )
    assert read(saved(labelled("3122")), (1, 3), classes="1,2,3").labels.tolist() == [2, 0, 1, 1]


@pytest.mark.parametrize("header", ["c,b,a (g)", "t,a,b", "u,v,w"])
def test_other_headings_than_the_calibrations_are_not_taken_by_place(saved, header):
    path = saved(f"{header}\n{PLAIN}")
    with pytest.raises(InputError, match=r"is not one of them.*--columns"):
        read(path, (1, 3), headings="abc")
    np.testing.assert_array_equal(values(read(path, (1, 3), headings="abc", columns="1-3")), TABLE)


@pytest.mark.parametrize("header", ["x0,y0,x1,y1,x2,y2", "x_0,x_1,x_2,y_0,y_1,y_2"])
@pytest.mark.parametrize("is_planar", [False, True])
def test_headings_show_the_order_of_a_window_in_a_row(saved, header, is_planar):
    row = ",".join(f"{'xy'.index(name[0])}{name[-1]}.5" for name in header.split(","))
    (window,) = values(read(saved(f"{header}\n{row}\n{row}\n"), (1, 2, 3) if is_planar else (1, 3, 2)))[:1]
    assert (window if is_planar else window.T).tolist() == [[0.5, 1.5, 2.5], [10.5, 11.5, 12.5]]


@pytest.mark.parametrize("ends", [["Summe"], ["Total", "Max"]])
def test_rows_of_totals_in_any_language_are_no_samples(saved, ends):
    with pytest.raises(InputError, match=f"line 11: the row '{ends[0]}'"):
        read(saved("id,a,b,c\n" + "".join(f"{id},1,2,3\n" for id in [*range(9), *ends])), (1, 3))


def test_a_class_may_be_called_average(saved):
    rows = "".join(f"{name},1,2,3\n" for name in ("good", "average", "poor", "average"))
    assert read(saved(rows), (1, 3)).labels.tolist() == [1, 0, 2, 0]


def test_class_folders_serve_where_a_column_of_text_cannot(saved, tmp_path):
    for name in "uvw":
        saved(labelled(["nano"] * 4, "a,b,c,device"), f"{name}/1.csv")
    saved("", "plot.png")
    samples = read(tmp_path, (1, 3))
    assert samples.labels.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert "Skipped 1 .png file." in samples.notes[0]
    assert read(tmp_path / "v", (1, 3), classes="u,v,w").labels.tolist() == [1] * 4


def test_a_missing_label_is_named_by_its_file_and_line(saved, pictures):
    Image.fromarray(PICTURES[0]).save(pictures / "set/preview.png")
    with pytest.raises(InputError, match=r"preview\.png has no label"):
        read(pictures, (1, 5, 6, 3), pixels="0:1", classes="cat,dog")
    with pytest.raises(InputError, match=r"line 4 of .*data\.csv has no label"):
        read(saved(labelled(["u", "v", "", "w"])), (1, 3), labels="label")


def test_what_fills_no_window_is_counted(saved, tmp_path):
    assert "left out 1 row " in read(saved("1,2\n3,4\n5,6\n7,8\n"), (1, 3, 2)).notes[0]
    soundfile.write(tmp_path / "a.wav", SOUND, 8000)
    notes = read(tmp_path / "a.wav", (1, 124), sample_rate=8000, full_scale=1).notes
    assert "left out 0.00025 s of" in notes[0] and "No labels were found" in notes[1]
