"""Whether a policy may start more rollouts."""

import logging
import threading

from swerm.collectors.rollouts.gateway import Supervision
from swerm.collectors.rollouts.gateway.errors import ModelOutage, PolicyRefused
from swerm.collectors.rollouts.scaffolds.base import AgentCrashed
from swerm.collectors.rollouts.trial import prove_policy
from swerm.recipe import Collect, Policy

logger = logging.getLogger(__name__)
FAILURES_BEFORE_STOP = 10


class Health:
    """One policy's state in one run. All of the policy's workers share it."""

    def __init__(self, policy: Policy, limits: Collect, supervision: Supervision) -> None:
        self.is_stopped = False
        self._policy = policy
        self._limits = limits
        self._supervision = supervision
        self._is_proved = False
        self._failures_in_a_row = 0
        self._proving = threading.Lock()
        self._lock = threading.Lock()

    def prove_once(self) -> None:
        """Makes one trial call for all workers. If it fails, the policy is stopped and ModelOutage is raised."""
        with self._proving:
            if self._is_proved or self.is_stopped:
                return
            try:
                self.prove()
            except ModelOutage as outage:
                self._stop(outage)
                raise
            self._is_proved = True

    def prove(self) -> None:
        """Also for after a failure that may be the server's, which can have been restarted with other settings."""
        prove_policy(self._policy, self._limits, self._supervision)

    def note_success(self) -> None:
        with self._lock:
            self._failures_in_a_row = 0

    def note_failure(self, error: Exception) -> None:
        """Only failures of the model or the scaffold count against a policy."""
        if not isinstance(error, ModelOutage | AgentCrashed):
            return
        with self._lock:
            self._failures_in_a_row += 1
            is_down = self._failures_in_a_row >= max(FAILURES_BEFORE_STOP, self._policy.concurrency)
        if is_down or isinstance(error, PolicyRefused):
            self._stop(error)

    def _stop(self, cause: Exception) -> None:
        with self._lock:
            if not self.is_stopped:
                self.is_stopped = True
                logger.warning(f"Stopping policy {self._policy.name}: {cause}")
