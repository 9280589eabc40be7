import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from abtrial.files.patch import format_omitted, omits_files, patches
from abtrial.gateway.secrets import Redactor
from abtrial.trial.collect import Change, diff_of

LINES = st.sampled_from(["", "a", "b", "é", "-- a/x", "++ b/x", "@@ -1 +1 @@", " ", "--- a/y"])
CONTENT = st.none() | st.lists(LINES, max_size=14).map(lambda x: "".join(f"{n}\n" for n in x))


def diff(**files):
    changes = [
        Change(name, old is not None, new is not None, old or b"", new or b"", False)
        for name, (old, new) in files.items()
    ]
    return diff_of(changes, Redactor([]))


@settings(max_examples=300)
@given(st.lists(st.tuples(CONTENT, CONTENT).filter(lambda pair: pair[0] != pair[1]), max_size=3))
def test_a_diff_gives_back_the_files(pairs):
    files = {
        f"d/file {n}": [None if text is None else text.encode() for text in pair]
        for n, pair in enumerate(pairs)
    }
    restored = {
        patch.name: patch.applied_to(files[patch.name][0] or b"") if patch.exists else None
        for patch in patches(diff(**files))
    }
    assert restored == {name: new for name, (_, new) in files.items()}


def test_line_ends_and_bytes_of_the_old_file_stay():
    old, new = b"caf\xe9\r\nb\r\nlast", b"caf\xe9\r\nc\r\nlast\r\nmore\r\n"
    [patch] = patches(diff(f=(old, new)))
    assert patch.applied_to(old) == new
    assert patch.applied_to(b"another file\n") is None


def test_a_binary_file_is_known_to_be_missing():
    [patch] = patches(diff(f=(None, b"\0")))
    assert (patch.name, patch.existed, patch.kept) == ("f", False, False)


@pytest.mark.parametrize("character", ["\u2028", "\u2029", "\f", "\v", "\x1c", "\x85", "\r"])
def test_only_a_newline_ends_a_line(character):
    old = f"a{character}b\nc\n".encode()
    new = f"a{character}b\nc{character}d\n".encode()
    created, edited = patches(diff(created=(None, new), edited=(old, new)))
    assert created.applied_to(b"") == new
    assert edited.applied_to(old) == new


def test_a_stored_diff_whose_lines_ended_at_form_feeds_still_applies():
    [patch] = patches("--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n a\n b\n-c\n+d\n")
    assert patch.applied_to(b"a\fb\nc\n") == b"a\fb\nd\n"


def test_content_cannot_pose_as_the_count_of_omitted_files():
    posing = diff(f=(None, b"3 more files differ\n"))
    assert not omits_files(posing)
    assert omits_files(posing + format_omitted(1200))
