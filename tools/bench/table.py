"""Formats the benchmark's results as a table."""

from dataclasses import dataclass, field
from statistics import median

from bench.peers import judge_target, losses_agree
from bench.timing import Result

HEADING = (
    f"{'':<17}{'dtrain':>11}{'DDP':>11} {'':<16}{'ratio':>6}  {'spread':<14}{'mean losses':<19}"
    f"{'MiB':<13}{'start, s':<13}{'of peak':<11}{'ranks':<7}threads"
)


def speed(results: list[Result]) -> float:
    return median(result.samples_per_s for result in results)


def speed_text(samples_per_s: float) -> str:
    return f"{samples_per_s:,.1f}" if samples_per_s >= 10 else f"{samples_per_s:.3f}"


def gain_text(results: list[Result], baseline: list[Result]) -> str:
    """Formats the median ratio of two speeds within a trial."""
    gains = [a.samples_per_s / b.samples_per_s for a, b in zip(results, baseline, strict=False)]
    return f"{median(gains):.2f}x" if gains else ""


@dataclass
class Trials:
    dtrain: list[Result] = field(default_factory=list)
    peers: dict[str, list[Result]] = field(default_factory=dict)
    single_rank: list[Result] = field(default_factory=list)
    """dtrain's results on one rank, with the same batch size per rank."""
    threaded: list[Result] = field(default_factory=list)
    """dtrain's results on one such rank that has the cores of all ranks."""
    failures: dict[str, str] = field(default_factory=dict)
    """Why each failed peer gave no result. Its results from earlier trials stay in `peers`."""

    def ratios(self, peer: str) -> list[float]:
        return [
            a.samples_per_s / b.samples_per_s for a, b in zip(self.dtrain, self.peers[peer], strict=False)
        ]

    def notes(self, name: str, target: float | None) -> list[str]:
        """Returns the lines below the table: which peers failed, and whether the speed target is met."""
        lines = [f"{name}: {reason}" for reason in self.failures.values()]
        if target is None:
            return lines
        matching = [
            peer for peer, each in self.peers.items() if losses_agree(self.dtrain[0].loss, each[0].loss)
        ]
        lines += [
            f"{name}: the {peer} peer's loss is not dtrain's" for peer in self.peers if peer not in matching
        ]
        ratios = {peer: median(self.ratios(peer)) for peer in matching}
        return [
            *lines,
            f"{name}: {judge_target(ratios, target) if ratios else 'no peer gave a result to judge by'}",
        ]

    def row(self, name: str, peak: float) -> str:
        """Formats a table row.

        Speed is compared with the fastest peer; memory and start-up with the best at each.
        """
        if not self.peers:
            return f"{name:<17}{speed_text(speed(self.dtrain)):>11}"
        mode, faster = max(self.peers.items(), key=lambda item: speed(item[1]))
        ratios = self.ratios(mode)
        sides = [self.dtrain, *self.peers.values()]
        memory = [median(result.memory_mb for result in side) for side in sides]
        start = [median(result.start_s for result in side) for side in sides]
        work = max(result.operations for side in sides for result in side)
        cells = (
            f"{name:<17}{speed_text(speed(self.dtrain)):>11}{speed_text(speed(faster)):>11} {mode:<16}"
            f"{median(ratios):>5.2f}x",
            f"{min(ratios):.2f} to {max(ratios):.2f}",
            f"{self.dtrain[0].loss:.3f} and {faster[0].loss:.3f}".ljust(17),
            f"{memory[0]:.0f}, {min(memory[1:]):.0f}".ljust(11),
            f"{start[0]:.1f}, {min(start[1:]):.1f}".ljust(11),
            f"{speed(self.dtrain) * work / peak:.0%}, {speed(faster) * work / peak:.0%}".ljust(9),
            gain_text(self.dtrain, self.single_rank),
            gain_text(self.threaded, self.single_rank),
        )
        return "  ".join(cells)
