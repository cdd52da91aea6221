import re
from pathlib import Path

import pytest

from opq_embed.sizes import format_size
from opq_embed.target.board import board_names, cores, find_board

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub("`[^`]*`", "", prose(page))):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_tables_of_boards_and_cores_match_the_data():
    page = (ROOT / "docs/boards.md").read_text("utf-8")
    for board in map(find_board, board_names()):
        sizes = f"{format_size(board.flash)} | {format_size(board.ram)}"
        assert f"| `{board.name}` | {board.core} | {sizes} | {board.machine} | {board.source} |" in page
    for name, core in cores().items():
        timing, flags = "yes" if "timing" in core else "no", " ".join(core["flags"])
        assert f"| `{name}` | {core['kernels']} | {core['machine']} | {timing} | `{flags}` |" in page
