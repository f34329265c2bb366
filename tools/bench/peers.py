"""The PyTorch modes (peers) that dtrain is benchmarked against, and whether it meets its speed target."""

from collections.abc import Mapping
from dataclasses import dataclass

EAGER, COMPILED, REDUCE_OVERHEAD = "eager", "compiled", "reduce-overhead"
PEERS = {"cpu": [EAGER, COMPILED], "cuda": [EAGER, COMPILED, REDUCE_OVERHEAD]}
MET, NOT_MET, UNDECIDED = "met", "NOT met", "undecided"
LOSS_TOLERANCE = 0.05


def losses_agree(our_loss: float, their_loss: float) -> bool:
    return abs(our_loss - their_loss) <= LOSS_TOLERANCE * their_loss < float("inf")


@dataclass(frozen=True)
class Verdict:
    target: float
    outcome: str
    fastest_peer: str
    ratio: float
    missing_peers: list[str]

    def __str__(self) -> str:
        speedup = f"{self.ratio:.2f}x the {self.fastest_peer} peer"
        missing = f", with no result from {' or '.join(self.missing_peers)}" if self.missing_peers else ""
        return f"{speedup}; the target of {self.target:g}x is {self.outcome}{missing}"


def judge_target(ratios: Mapping[str, float], target: float) -> Verdict:
    """Compares dtrain's speed-up over the fastest GPU peer with the target.

    `ratios` has dtrain's speed divided by each peer's. If a peer is missing, a target that seems met is
    undecided, because that peer might have been the fastest.
    """
    fastest = min(ratios, key=ratios.__getitem__)
    missing = [peer for peer in PEERS["cuda"] if peer not in ratios]
    outcome = NOT_MET if ratios[fastest] < target else UNDECIDED if missing else MET
    return Verdict(target, outcome, fastest, ratios[fastest], missing)
