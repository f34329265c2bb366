"""The searches of CTC and of the transducer, for one utterance. Class 0 is the blank."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

Tokens = tuple[int, ...]
Scores = dict[Tokens, float]
"""The log-probability of each hypothesis."""


def add(scores: Scores, tokens: Tokens, score: float) -> None:
    scores[tokens] = float(np.logaddexp(scores.get(tokens, -math.inf), score))


def best(scores: Scores, count: int) -> Scores:
    return dict(sorted(scores.items(), key=lambda pair: -pair[1])[:count])


def likeliest_tokens(log_probs: Tensor, count: int) -> list[int]:
    return [index + 1 for index in log_probs[1:].topk(min(count, len(log_probs) - 1)).indices.tolist()]


def search_ctc(log_probs: Tensor, beam: int) -> Tokens:
    """Takes [frames, classes]. A beam of 1 takes each frame's likeliest class."""
    if beam == 1:
        return tuple(token for token in log_probs.argmax(1).unique_consecutive().tolist() if token)
    kept: Scores = {(): 0}
    in_blank: Scores = {(): 0}
    in_token: Scores = {}
    for frame in log_probs:
        row, tokens = frame.tolist(), likeliest_tokens(frame, beam + 1)
        emitting = {one: in_token[one] + row[one[-1]] for one in kept if one in in_token}
        longer = {(*one, token) for one in kept for token in tokens}
        for one in sorted(longer | {one for one in kept if one and one[:-1] in kept}):
            # Two equal tokens need a blank between them.
            ready = in_blank if one[-2:-1] == one[-1:] else kept
            add(emitting, one, ready.get(one[:-1], -math.inf) + row[one[-1]])
        in_blank, in_token = {one: score + row[0] for one, score in kept.items()}, emitting
        kept = dict(in_blank)
        for one, score in in_token.items():
            add(kept, one, score)
        kept = best(kept, beam)
    return next(iter(kept))


def search_transducer(
    frames: Tensor, log_probs: Callable[[Tensor, Sequence[Tokens]], Tensor], beam: int, max_symbols: int
) -> Tokens:
    """`log_probs` scores the next step of each hypothesis in a frame. A beam of 1 is greedy."""
    kept: Scores = {(): 0}
    for frame in frames:
        emitting, kept = kept, {}
        for emitted in range(max_symbols + 1):
            longer: Scores = {}
            for (one, score), row in zip(emitting.items(), log_probs(frame, list(emitting)), strict=True):
                tokens = likeliest_tokens(row, beam) if emitted < max_symbols else []
                if beam > 1 or not tokens or row[tokens[0]] <= row[0]:
                    add(kept, one, score + float(row[0]))
                longer |= {(*one, token): score + float(row[token]) for token in tokens}
            kept = best(kept, beam)
            floor = min(kept.values()) if len(kept) == beam else -math.inf
            if not (emitting := {one: score for one, score in best(longer, beam).items() if score > floor}):
                break
    return next(iter(kept))
