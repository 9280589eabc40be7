"""What a run has seen of one endpoint, which tells apart the causes of a 403 or a 404."""

from abtrial.gateway.call import Call
from abtrial.model.endpoint import first_party_id
from abtrial.model.failures import is_denial
from abtrial.model.run import FailureKind


class EndpointStatus:
    """Shared by all the sessions of a run that use one address."""

    def __init__(self) -> None:
        self.answered_models: set[str] = set()
        """The models that have given a whole reply."""
        self.denied_session: object | None = None
        """The session that was last refused, until any request is answered."""

    def note_answer(self, model: str) -> None:
        self.answered_models.add(model)
        self.denied_session = None

    def is_expected_model(self, model: str, declared_model: str | None) -> bool:
        """Return whether the model is the experiment's own, or one that has answered."""
        if model in self.answered_models:
            return True
        return first_party_id(model) == first_party_id(declared_model or model)

    def has_denied_another(self, session: object) -> bool:
        return self.denied_session is not None and self.denied_session is not session

    def refine_failure(
        self,
        call: Call,
        kind: FailureKind,
        body: str,
        *,
        declared_model: str | None,
        denied_again: bool,
    ) -> FailureKind:
        """Return the kind of a failure, given the `kind` that its reply alone suggests.

        `denied_again` says that another session was refused, and this one was never answered.
        """
        if call.admitted.counting:
            return "unavailable" if kind == "key" else kind
        if kind != "unavailable":
            return kind
        denied = call.status == 403 or is_denial(body)
        if not self.is_expected_model(call.admitted.model, declared_model):
            # The agent chose a model of its own.
            if denied and not self.answered_models:
                return "unavailable"
            return "rejected"
        # A firewall refuses some content. It does not also refuse the next attempt's first request.
        if denied and (is_denial(body) or not self.answered_models or denied_again):
            return "key"
        return kind
