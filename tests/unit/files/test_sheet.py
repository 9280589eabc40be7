import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abtrial.errors import InputError
from abtrial.files.sheet import read_sheet


def rows(folder, text):
    (folder / "f.csv").write_bytes(text.encode())
    return list(read_sheet(folder / "f.csv", ["id", "prompt"]))


@pytest.mark.parametrize(
    "text",
    [
        'id,prompt\na,"x, y"\n',
        "\ufeffID;Prompt\r\na;x, y\r\n",
        "id\tprompt\ra\tx, y",
        "sep=;\nid;prompt\na;x, y\n",
        'Our prompts, March\n,,\n\n,id , prompt,\n,a, "x, y",\n,,\n',
        'Prompt\nid,prompt\nid,prompt\na,"x, y"\n',
    ],
)
def test_untidy_sheets_give_the_same_rows(tmp_path, text):
    assert [row.cells for row in rows(tmp_path, text)] == [{"id": "a", "prompt": "x, y"}]


def test_rows_know_their_first_line(tmp_path):
    assert [r.line for r in rows(tmp_path, 'title\nid,prompt\na,"x\ny"\n\nb,z\n')] == [3, 6]


def test_a_single_column_keeps_its_commas(tmp_path):
    assert rows(tmp_path, "prompt\nx, y; z\n")[0].cells == {"prompt": "x, y; z"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("a,b\n1,2\n", "no header row"),
        ("id,ID\n", "line 1: two columns are named `id`"),
        ("id,prompt\na,x, y\n", "line 2: this row has 3 cells"),
        ('id,prompt\na,x\nb,"y\nc,z\n', "line 3: a quoted cell is not closed"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        rows(tmp_path, text)


CELL = st.text(',;\t|"\n aé').map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(CELL, CELL), max_size=5), st.sampled_from(",;\t|"))
def test_what_a_spreadsheet_saves_is_read_back(tmp_path_factory, table, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("id", "prompt"), *table])
    found = rows(tmp_path_factory.getbasetemp(), text.getvalue())
    assert [tuple(row.cells.values()) for row in found] == table
