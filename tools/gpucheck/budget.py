"""The two time limits on a launch: its hang timeout, and the end of the time budget for all checks."""

import time
from dataclasses import dataclass, field

from harness.process import DeadlineExceeded, Failure

FIRST_LAUNCH_TIMEOUT_S = 240
"""The first launch gets long, because it may read gigabytes of libraries from a cold disk."""
SLACK_S = 60
"""Extra time for work that no earlier launch has done, such as connecting more ranks or loading cuDNN."""
MAX_SLOWDOWN = 4
"""A launch may take this many times as long as the slowest launch so far."""


class OutOfTime(Failure):
    """The time budget ended before a check did, so the check has neither passed nor failed."""


@dataclass
class Budget:
    end: float
    """When the budget ends, as a value of time.monotonic()."""
    timeout_scale: float = 1
    """The factor on the fixed parts of each timeout. It grows with --budget, for slow machines."""
    launches: list[float] = field(default_factory=list)
    """The duration in seconds of each short launch so far, from its start to its exit."""

    def left(self) -> float:
        return self.end - time.monotonic()

    @property
    def launch_s(self) -> float:
        """The expected seconds for a short launch: the median so far."""
        return sorted(self.launches)[len(self.launches) // 2] if self.launches else 0

    def hang_timeout(self, work: float = 0) -> float:
        """Returns the seconds after which a launch counts as hung, if it has `work` seconds to do after
        starting.
        """
        if not self.launches:
            return self.timeout_scale * (FIRST_LAUNCH_TIMEOUT_S + work)
        return MAX_SLOWDOWN * max(self.launches) + self.timeout_scale * (SLACK_S + work)

    def deadline(self, work: float = 0) -> float:
        return min(time.monotonic() + self.hang_timeout(work), self.end)

    def is_out_of_time(self, failure: Failure) -> bool:
        """Returns whether the only cause of the failure is that the budget ended."""
        was_cut_off = isinstance(failure, DeadlineExceeded) and failure.deadline >= self.end
        return was_cut_off or isinstance(failure, OutOfTime)
