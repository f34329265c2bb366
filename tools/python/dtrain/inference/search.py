"""A beam search with no key-value cache: every step decodes each hypothesis from its start."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from dtrain.models.transformer import END, SPECIAL_TOKENS, START, Transformer, pad_tokens


@dataclass(frozen=True)
class Settings:
    beam: int = 1
    length_penalty: float = 1
    max_ratio: float = 2
    max_extra: int = 10
    nbest: int = 1


@dataclass
class Sentence:
    limit: int
    hypotheses: list[tuple[float, list[int]]] = field(default_factory=lambda: [(0.0, [])])
    ended: list[tuple[float, list[int]]] = field(default_factory=list)
    done: bool = False

    def advance(self, log_probabilities: Tensor, settings: Settings) -> None:
        so_far = torch.tensor([score for score, _ in self.hypotheses], dtype=torch.float64)
        totals = so_far[:, None] + log_probabilities[:, END:]
        length = len(self.hypotheses[0][1])
        penalty = ((5 + length + 1) / 6) ** settings.length_penalty
        if length == self.limit:
            # Each hypothesis ends here, as if its likeliest next token were the end.
            for score, (_, tokens) in zip(totals.amax(1).tolist(), self.hypotheses, strict=True):
                self.ended.append((score / penalty, tokens))
            self.done = True
            return
        scores, indices = totals.flatten().topk(min(2 * settings.beam, totals.numel()))
        longer = []
        for rank, (score, index) in enumerate(zip(scores.tolist(), indices.tolist(), strict=True)):
            parent, token = divmod(index, totals.shape[1])
            tokens = self.hypotheses[parent][1]
            if token > 0:
                longer.append((score, [*tokens, token + END]))
            elif rank < settings.beam:
                self.ended.append((score / penalty, tokens))
        self.done = len(self.ended) >= settings.beam and longer[0][0] / penalty <= max(self.ended)[0]
        self.hypotheses = longer[: settings.beam]


@torch.inference_mode()
def search_nbest(
    model: Transformer, sources: Sequence[Tensor], settings: Settings
) -> list[list[tuple[float, list[int]]]]:
    """Decodes one batch, and returns the scores and tokens of each source's best outputs, the best first.

    Sources and outputs use the dataset's token ids, without the offset for special tokens.
    """
    device = model.positions.device
    memory, mask = model.encode(pad_tokens(sources, after=[END]).to(device))
    sentences = [Sentence(int(settings.max_ratio * len(source)) + settings.max_extra) for source in sources]
    while active := [i for i, sentence in enumerate(sentences) if not sentence.done]:
        owners = [i for i in active for _ in sentences[i].hypotheses]
        prefixes = torch.tensor([[START, *tokens] for i in active for _, tokens in sentences[i].hypotheses])
        last = model.decode(prefixes.to(device), memory[owners], mask[owners])[:, -1]
        log_probabilities = model.logits(last).float().log_softmax(1).cpu()
        for i, rows in zip(active, log_probabilities.chunk(len(active)), strict=True):
            sentences[i].advance(rows, settings)
    return [
        [
            (score, [token - SPECIAL_TOKENS for token in tokens])
            for score, tokens in sorted(sentence.ended, key=lambda output: -output[0])[: settings.nbest]
        ]
        for sentence in sentences
    ]


def search(model: Transformer, sources: Sequence[Tensor], settings: Settings) -> list[list[int]]:
    """Returns only the tokens of each source's best output."""
    return [outputs[0][1] for outputs in search_nbest(model, sources, settings)]
