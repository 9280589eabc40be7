"""Each record says which of its fields are hashed."""

import pytest
from pydantic import create_model

from abtrial.model.checks import Dimension, Rule, Verify
from abtrial.model.conversation import Augment, AugmentMetric, Driver, Fixture, Http, Tool
from abtrial.model.experiment import Judge
from abtrial.model.fingerprint import fingerprint
from abtrial.model.seed import Seed
from abtrial.model.tree import Tree
from abtrial.model.variant import Plugin, Variant

RECORDS = [Seed, Verify, Rule, Dimension, Judge, Variant, Tree, Plugin]
RECORDS += [Driver, Augment, AugmentMetric, Http, Tool, Fixture]


@pytest.mark.parametrize("record", RECORDS)
def test_the_hashed_names_are_fields(record):
    assert record.ALWAYS_HASHED
    assert record.model_fields.keys() >= record.ALWAYS_HASHED | record.NEVER_HASHED


def test_renaming_a_record_keeps_its_hash():
    renamed = create_model("Prompt", __base__=Seed)
    assert fingerprint(renamed(id="s", text="Go.")) == fingerprint(Seed(id="s", text="Go."))


def test_a_field_that_is_never_hashed_changes_nothing():
    plugin = Plugin(digest="d", origin="here", name="p")
    assert fingerprint(plugin.model_copy(update={"behind": 3})) == fingerprint(plugin)
