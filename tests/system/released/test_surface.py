"""The public surface may only grow."""

import pytest

from released import observe

RELEASED = observe.stored("surface")


def lost(part, found):
    return sorted(set(RELEASED[part]) - set(found))


@pytest.mark.parametrize("part", ["commands", "file_keys", "python_names", "flows"])
def test_nothing_is_lost(part):
    assert lost(part, getattr(observe, part)()) == []


def test_no_lake_column_is_lost_or_changes_type(runs):
    assert lost("lake_columns", observe.lake_columns()) == []


def test_no_json_key_is_lost(project, runs, model, prefect):
    assert lost("json_keys", observe.json_keys(project, runs)) == []
