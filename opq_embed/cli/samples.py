"""The options that say how samples are read, for each command that takes some."""

import argparse

FILES = ".npy, .npz, .csv, or a folder of images, WAV or CSV files"
# Their values may start with a minus sign, which argparse would take for another option.
SIGNED = ("--pixels", "--pixel-mean")


def add_sample_format(
    parser: argparse.ArgumentParser, title: str = "samples (default: as for compile)"
) -> None:
    add = parser.add_argument_group(title).add_argument
    add("--pixels", metavar="LOW:HIGH", help="the real values of pixels 0 and 255, as in 0:1 or -1:1")
    add("--pixel-mean", metavar="M,M,M", help="subtracted from each channel, after --pixels or else 0:1")
    add("--pixel-deviation", metavar="D,D,D", help="then divides each channel")
    add("--colors", choices=("rgb", "bgr"), help="the order of the model's channels (default: rgb)")
    add("--resize", choices=("stretch", "crop"), help="for images of another shape (default: stretch)")
    add("--sample-rate", metavar="HZ", help="of the model's sound; files are resampled to it")
    add("--full-scale", metavar="VALUE", help="the real value of the loudest sound, as in 1 or 32768")
    add("--columns", metavar="A,B,C", help="a CSV file's inputs: headings, or numbers such as 2-4")
    add("--labels", metavar="COLUMN", help="a CSV file's column of labels, or columns of targets")
    add("--window-step", metavar="N", help="from one window of a recording to the next (default: a window)")
    add("--classes", metavar="A,B,C", help="their names in the model's order (default: alphabetical)")
