import pytest

from abtrial.agents.transcripts import read_transcript
from helpers.transcripts import write


@pytest.fixture
def read(tmp_path):
    return lambda *events: read_transcript(write(tmp_path / "session.jsonl", *events))
