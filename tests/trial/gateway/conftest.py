from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from abtrial.gateway.gateway import Gateway
from abtrial.gateway.session import ModelSession
from abtrial.model.evidence import read_log
from abtrial.model.experiment import Experiment
from abtrial.model.run import Run, Trial
from abtrial.model.seed import Seed
from abtrial.model.variant import Variant
from abtrial.store.folder import RunFolder


@pytest.fixture
def connect(model, data):
    """Gives an agent's session with the real gateway, and no sandbox."""

    def make(limits=(), prices=(), recorded=(), **setup):
        experiment = Experiment(
            name="e",
            control="a",
            variants={"a": Variant(**{"name": "a", "model": "claude-sonnet-5-6"} | setup)},
            seeds={"s": Seed(id="s", text="Go.")},
            limits=dict(limits),
            prices=dict(prices),
        )
        kept = {"started_at": datetime.now(UTC), "prices": dict(recorded), "sandbox": "local"}
        run = Run(run_id="r", experiment=experiment, rehearsal=False, **kept)
        folder, trial = RunFolder(data, "r"), Trial(run_id="r", variant="a", seed="s", repeat=1)
        return attend(stack.enter_context(Gateway(folder, run)), folder, trial)

    def attend(gateway, folder, trial):
        attempt = folder.new_attempt(trial)
        session = ModelSession(gateway, trial, attempt)
        session.gateway, session.folder = gateway, folder
        session.logged = lambda: read_log(attempt.gateway_log)
        session.next_attempt = lambda: attend(gateway, folder, trial)
        session.post = lambda route="/v1/messages", **body: session.client().post(
            f"http://gateway{route}", json={"model": "claude-sonnet-5-6", "messages": []} | body
        )
        return session

    with ExitStack() as stack:
        yield make


@pytest.fixture
def session(connect):
    return connect()
