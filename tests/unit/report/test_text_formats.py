"""Markdown and CSV."""

import csv
import io
import re

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from abtrial.report.exports import csv_cell, csv_line
from abtrial.report.markdown import escape
from abtrial.store.lake import Lake
from abtrial.text import printable
from helpers.lakes import publish_rich, rich_run

PARSER = MarkdownIt().enable(["table", "strikethrough"])
MARKUP = [*"\\`*_[]()<>|~#!&-+=:@1.a \n", "&amp;", "<b>", "![a](b)", "www.", "1. ", "__"]


@given(st.lists(st.sampled_from(MARKUP)).map("".join) | st.text())
@example("1.")
@example("---")
def test_escaped_text_renders_as_itself(text):
    tokens = PARSER.parse(f"- {escape(text)}")
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} <= {"text"}
    assert sum(token.nesting == 1 for token in tokens) <= 3
    said = "".join(child.content for child in inline).replace("\u200b", "")
    assert said == " ".join(printable(text).split()).replace("\u200b", "")


def test_nothing_is_left_for_a_renderer_to_link():
    shown = PARSER.render(escape("@all #12 http://a.test WWW.a.test me@a.test"))
    assert not re.search(r"@\w|://|#1|WWW\.", shown)
    assert escape("cost_usd fell by 0.5") == "cost_usd fell by 0.5"


@given(st.text(st.sampled_from('=+-@;,"\t\r\n a')))
def test_no_cell_becomes_a_formula_whatever_the_separator(text):
    for separator in ",;\t":
        for row in csv.reader(io.StringIO(csv_line([text, text])), delimiter=separator):
            assert not any(field.lstrip(" ").startswith(tuple("=+-@")) for field in row)


def test_numbers_stay_numbers():
    assert [csv_cell(value) for value in (-0.5, None, True, "a-b")] == ["-0.5", "", "true", "a-b"]


def test_the_command_writes_both_with_the_verdict_and_the_rehearsal(data, abtrial, tmp_path):
    nasty = "![x](y) | <img src=x>"
    publish_rich(Lake(data), rich_run(seeds=[nasty, *"abcde"], repeats=2, hypothesis=nasty))
    options = ("report", "--bayes", "closed-form", "--format")
    page = PARSER.render(abtrial(*options, "markdown").stdout)
    assert "REHEARSAL" in page and "new against old: inconclusive" in page
    assert "failed passed in 2 of 12 trials and old in none" in page
    assert "<img" not in page and page.count("![x](y) | &lt;img src=x&gt;") > 1
    assert page.count("<table>") == 3

    abtrial(*options, "csv", "--out", tmp_path / "new")
    first = next(csv.DictReader(io.StringIO((tmp_path / "new/report.csv").read_text())))
    assert (first["check"], first["verdict"], first["rehearsal"]) == (
        "passed",
        "inconclusive",
        "true",
    )
    assert round(float(first["diff"]), 4) == round(-2 / 12, 4)
