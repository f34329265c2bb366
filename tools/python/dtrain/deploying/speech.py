"""The task `ctc`: from features or audio to the log-probabilities of each frame."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dtrain.deploying.arguments import sources_of
from dtrain.deploying.pipeline import BATCH, Input, Pipeline, lengths_input, public_parts, real_positions
from dtrain.deploying.splicing import around
from dtrain.deploying.user_model import UserModel
from dtrain.exporting.errors import ExportError
from dtrain.inference import audio
from dtrain.inference.ctc import EPSILON, WAVEFORM_EPSILON
from dtrain.models.conformer import subsampled_lengths

Description = Mapping[str, Any]

TRACED_FRAMES = 37
#: SentencePiece's mark for the space before a word.
SPACE = "\u2581"

EACH_UTTERANCE_ALONE = """
each_alone (float[batch, samples] audio, int64[batch] lengths)
    => (float[batch, output_frames, {width}] log_probs, int64[batch] output_lengths)
    <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[3] empty_shape = {{0, 0, {width}}}>
{{
    count = Size(lengths)
    nothing = ConstantOfShape(empty_shape)
    log_probs, column = Loop(count, , nothing) <
        body = utterance (int64 index, bool goes_on, float[?, ?, {width}] earlier)
            => (bool still_goes_on, float[?, ?, {width}] so_far, int64[1] frames)
        {{
            still_goes_on = Identity(goes_on)
            place = Unsqueeze(index, zero)
            row = Gather(audio, place)
            length = Gather(lengths, place)
            unpadded = Slice(row, zero, length, one)
            own, frames = MODEL(unpadded, length)
            own_size = Shape <start = 1, end = 2> (own)
            earlier_size = Shape <start = 1, end = 2> (earlier)
            size = Max(own_size, earlier_size)
            own_lacks = Sub(size, own_size)
            earlier_lacks = Sub(size, earlier_size)
            own_pads = Concat <axis = 0> (zero, own_lacks)
            earlier_pads = Concat <axis = 0> (zero, earlier_lacks)
            own_padded = Pad(own, own_pads, , one)
            earlier_padded = Pad(earlier, earlier_pads, , one)
            so_far = Concat <axis = 0> (earlier_padded, own_padded)
        }}
    >
    output_lengths = Squeeze(column, one)
}}
"""


def normalized_utterances(values: Tensor, lengths: Tensor) -> Tensor:
    """Gives each bin of each utterance mean 0 and variance 1, or the utterance if it is a waveform."""
    mask = real_positions(values, lengths)
    count = mask.double().sum(1, keepdim=True).clamp_min(1)
    exact = values.double().where(mask, 0)
    centred = (exact - exact.sum(1, keepdim=True) / count).where(mask, 0)
    variance = (centred * centred).sum(1, keepdim=True) / count
    return (centred / (variance + (WAVEFORM_EPSILON if values.dim() == 2 else EPSILON)).sqrt()).float()


class Filterbank(nn.Module):
    """`dtrain.inference.audio.log_mel` for a batch. Its DFT is a matrix multiply, which every runtime has."""

    window: Tensor
    waves: Tensor
    filters: Tensor

    def __init__(self, sample_rate: int, mel_bins: int) -> None:
        super().__init__()
        self.size = sample_rate * audio.WINDOW_MILLISECONDS // 1000
        self.shift = sample_rate // audio.FRAMES_PER_SECOND
        fft_size = 1 << (self.size - 1).bit_length()
        angles = 2 * np.pi / fft_size * np.outer(np.arange(self.size), np.arange(fft_size // 2))
        self.register_buffer("window", torch.from_numpy(audio.povey_window(self.size) * audio.FULL_SCALE))
        self.register_buffer("waves", torch.from_numpy(np.hstack([np.cos(angles), np.sin(angles)])))
        filters = audio.mel_filters(sample_rate, mel_bins, fft_size)
        self.register_buffer("filters", torch.from_numpy(np.vstack([filters, filters])).double())

    def samples_for(self, frames: int) -> int:
        return self.size + (frames - 1) * self.shift

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        count = (samples.shape[1] - self.size) // self.shift + 1
        places = self.shift * torch.arange(count)[:, None] + torch.arange(self.size)
        frames = samples.index_select(1, places.flatten()).reshape(samples.shape[0], count, self.size)
        centred = frames - frames.sum(2, keepdim=True) / self.size
        emphasised = centred - audio.PRE_EMPHASIS * torch.cat([centred[..., :1], centred[..., :-1]], 2)
        spectrum = (emphasised * self.window).double() @ self.waves
        energies = ((spectrum * spectrum) @ self.filters).float()
        own_counts = ((lengths - self.size) // self.shift + 1).clamp_min(0)
        return energies.clamp_min(torch.finfo(torch.float32).eps).log(), own_counts


def token_texts(target: Description, blank: int, offset: int, width: int) -> list[str]:
    """Returns a text for each output, such that joining them gives the transcript."""
    vocabulary = target.get("vocabulary", {"kind": "word", "tokens": range(target["ids"])})
    before = SPACE if vocabulary["kind"] == "word" else ""
    texts = [*[""] * offset, *(f"{before}{token}" for token in vocabulary["tokens"]), *[""] * width]
    return ["" if index == blank else text for index, text in enumerate(texts[:width])]


class Transcriber(Pipeline):
    def __init__(self, description: Description, model: nn.Module, from_audio: bool) -> None:
        super().__init__(description)
        self.model, self.field, self.target = model, description["input"], description["target"]
        self.is_normalized = description["normalize"] == "utterance"
        self.takes_waveform = bool(self.field.get("waveform"))
        self.blank, self.offset, length = 0, 1, TRACED_FRAMES
        if isinstance(model, UserModel):
            self.sources = sources_of(model.arguments, {self.field["name"]: True})
            given = next(index for index, source in enumerate(self.sources) if source.part == "values")
            self.blank, self.offset, length = model.pad_id, 0, model.arguments[given].shape[1]
        self.filterbank = self.make_filterbank() if from_audio and not self.takes_waveform else None
        if self.filterbank is None and not self.takes_waveform:
            axis, first = (
                "frames",
                Input("features", torch.float32, ["frames", self.field["shape"][-1]], -2, 2),
            )
        else:
            axis, first = "samples", Input("audio", torch.float32, ["samples"], -0.5, 0.5)
        self.inputs = [first, lengths_input("lengths", axis)]
        self.outputs = {"log_probs": ["output_frames"], "output_lengths": []}
        self.traced_sizes[axis] = length if self.filterbank is None else self.filterbank.samples_for(length)
        if self.takes_waveform:
            self.traced_sizes[BATCH] = 1
        self.describe()

    def make_filterbank(self) -> Filterbank:
        if "features" not in self.field:
            raise ExportError(
                "dtrain-shard audio did not make this model's features, so the graph cannot compute them. "
                "Leave audio=True out."
            )
        return Filterbank(self.field["features"]["sample_rate"], self.field["features"]["mel_bins"])

    def describe(self) -> None:
        self.metadata |= {
            "blank": self.blank,
            "token_offset": self.offset,
            "target": public_parts(self.target),
        }
        self.metadata |= self.field.get("features", {})
        if self.inputs[0].name == "audio":
            what = f"one channel at {self.metadata['sample_rate']} Hz, from -1 to 1"
        elif "features" in self.field:
            what = (
                f"Kaldi's {self.metadata['mel_bins']} log-mel filterbank features of audio at "
                f"{self.metadata['sample_rate']} Hz on the scale of 16-bit integers, with no dither"
            )
        else:
            what = "features as the shards have them"
        self.instructions = (
            f"Give {what}. Pad each utterance at its end with anything, and give its length. All "
            "normalisation is in the graph. To decode, take the best output of each frame up to "
            f"output_lengths, drop repeats, join the metadata's tokens, and read {SPACE} as a space."
        )

    def run_model(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if not isinstance(self.model, UserModel):
            return self.model(values, lengths), subsampled_lengths(lengths)
        logits, *more = self.model(*(source.make([(values, lengths)]) for source in self.sources))
        if more:
            return logits, more[0].long().clamp_min(0)
        return logits, torch.full_like(lengths, logits.shape[1]) if self.takes_waveform else lengths

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if self.filterbank is not None:
            values, lengths = self.filterbank(values, lengths)
        if self.is_normalized:
            values = normalized_utterances(values, lengths)
        else:
            values = values.where(real_positions(values, lengths), 0)
        logits, frames = self.run_model(values, lengths)
        return logits.float().log_softmax(2).where(real_positions(logits, frames), 0), frames

    def expected(self, *batch: Tensor) -> tuple[Tensor, ...]:
        if not self.takes_waveform:
            return super().expected(*batch)
        each = [self(row[None, :length], length[None]) for row, length in zip(*batch, strict=True)]
        log_probs = pad_sequence([own[0] for own, _ in each], batch_first=True)
        return log_probs, torch.cat([frames for _, frames in each])

    def wrap(self, model: ir.Model) -> ir.Model:
        """Padding changes the output of models such as wav2vec 2.0, so dtrain runs each waveform alone."""
        shape: Any = model.graph.outputs[0].shape
        self.metadata["tokens"] = token_texts(self.target, self.blank, self.offset, shape[2])
        return around(model, EACH_UTTERANCE_ALONE.format(width=shape[2])) if self.takes_waveform else model
