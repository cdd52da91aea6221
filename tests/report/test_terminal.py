import sys

from opq_embed.report.terminal import print_table


def test_text_goes_left_and_numbers_right(capsys):
    print_table(("name", "count", "share"), [("a\n", 1000, 0.5), ("b", None, 12.0)])
    assert capsys.readouterr().out.splitlines() == [
        "name  count  share",
        "a\\n   1,000   0.50",
        "b         -  12.00",
    ]


def test_a_long_name_folds_on_a_terminal_and_stays_whole_in_a_pipe(capsys, monkeypatch):
    table = ("layer", "bits"), [("x" * 30, "4")]
    monkeypatch.setenv("COLUMNS", "26")
    print_table(*table, formatted=True)
    assert capsys.readouterr().out.splitlines()[2:] == ["x" * 30 + "     4"]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_table(*table, formatted=True)
    assert capsys.readouterr().out.splitlines()[1:] == ["─" * 26, "x" * 20 + "     4", "x" * 10]
