from abtrial.model.failures import Failure

__all__ = ["Failure"]
