"""The same files give the hashes that they gave in the first release.

A changed hash shows a false change in every trend, and has `rescore` buy judgements again.
"""

import pytest
from pydantic import create_model

import abtrial
from abtrial.model.experiment import Judge
from abtrial.model.fingerprint import fingerprint
from abtrial.model.seed import Seed
from abtrial.model.variant import Variant
from released import observe
from released.observe import document, fingerprints, stored

PINNED = stored("fingerprints")


@pytest.mark.parametrize("source", ["files", "stored record"])
def test_every_agent_with_no_key_and_with_all(project, data, source):
    if source == "files":
        experiment = abtrial.load(project / "every-key.yaml").model_dump(mode="json")
    else:
        experiment = stored("every-key")
    assert fingerprints(observe.unstarted_run(data, experiment)) == PINNED["every-key"]


def test_a_judge_with_every_key(project, prefect):
    run_id = document("run", project / "endpoint.yaml", "--rehearse")["run_id"]
    assert fingerprints(run_id) == PINNED["endpoint"]


def test_review_sheets_keep_their_item_ids(runs, tmp_path):
    items = observe.review_items(runs["imported"], tmp_path / "items.csv")
    assert set(map(tuple, PINNED["review_items"])) <= set(items)


def test_the_next_night_and_import_find_every_judgement_cached(project, runs, prefect, monkeypatch):
    """Both are in one test, since the judge's port can have only one owner."""
    from abtrial.flows.nightly import nightly
    from abtrial.flows.runtime.server import prefect_server

    with observe.JudgeServer() as judge:
        for name, value in judge.environment.items():
            monkeypatch.setenv(name, value)
        with prefect_server():
            night = nightly(str(project), return_state=True)
        [tonight] = observe.query("SELECT max(run_id) AS id FROM runs")
        imported = observe.import_recorded(project)["run_id"]

    assert night.is_completed() and tonight["id"] in night.message
    assert "No stored run" not in night.message  # the released night is its baseline
    assert fingerprints(tonight["id"]) == PINNED["finished"]
    assert fingerprints(imported) == PINNED["imported"]
    assert judge.requests == []


@pytest.mark.parametrize("record", [Seed(id="s", text="Go."), Variant(name="a"), Judge(model="m")])
def test_a_new_field_counts_only_when_it_is_set(record):
    later = create_model(type(record).__name__, __base__=type(record), added=(int | None, None))
    assert fingerprint(later(**dict(record))) == fingerprint(record)
    assert fingerprint(later(**dict(record), added=1)) != fingerprint(record)
