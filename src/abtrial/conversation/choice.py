"""Notice when an agent has chosen its skills, so that a trigger trial can stop."""

from dataclasses import dataclass

from abtrial.agents.transcripts import read_last_turn
from abtrial.model.evidence import AttemptFolder
from abtrial.model.expect import Expect
from abtrial.model.experiment import Experiment
from abtrial.model.run import Turn
from abtrial.model.transcript import Transcript
from abtrial.transcript.format import Format


@dataclass
class ChoiceWatch:
    """Follows one attempt's output."""

    expect: Expect
    max_replies: int
    folder: AttemptFolder
    format: Format
    bytes_read: int = 0

    def reason_to_stop(self, turn: Turn) -> str | None:
        """Return why going on would show no more. The output is read only when it has grown."""
        size = self.folder.stdout.stat().st_size
        if size == self.bytes_read:
            return None
        self.bytes_read = size
        so_far = read_last_turn(self.folder, self.format, turn)
        return self._stop_for_skills(so_far) or self._stop_for_replies(so_far)

    def _stop_for_skills(self, so_far: Transcript) -> str | None:
        """Return a reason to stop if the skills loaded so far decide the trial."""
        expect = self.expect
        loaded = [step.skill for step in so_far.steps if step.skill and step.ok]
        if expect.missed(loaded):
            return None
        loaded_all = expect.among and not Expect(skills=expect.among).missed(loaded)
        if loaded_all or expect.unwanted(loaded):
            return f"Stopped once it had loaded {', '.join(dict.fromkeys(loaded))}."
        return None

    def _stop_for_replies(self, so_far: Transcript) -> str | None:
        """Return a reason to stop if the agent has looked around for long enough."""
        # A reply is over when the next begins. Where replies have no ids, each call counts as one.
        replies: set[str | int] = set()
        for step in so_far.replies:
            if step.message_id:
                replies.add(step.message_id)
            elif step.kind == "call":
                replies.add(step.step)
        if len(replies) > self.max_replies:
            return f"Stopped after {self.max_replies} replies, which is `limits.trigger_turns`."
        return None


def watch_choice(
    experiment: Experiment, seed: str, folder: AttemptFolder, format: Format
) -> ChoiceWatch | None:
    """Return a watch on the attempt, if the seed's trials stop once the agent has chosen."""
    max_replies = experiment.limits.trigger_turns
    if max_replies and experiment.stops_at_choice(seed):
        return ChoiceWatch(experiment.expectations[seed], max_replies, folder, format)
    return None
