"""Reads audio and computes its log-mel features, as `dtrain-shard audio` does."""

import io
import os
from pathlib import Path

import numpy as np
import numpy.typing as npt

from dtrain.inference.optional import require

Floats = npt.NDArray[np.float32]

WINDOW_MILLISECONDS, FRAMES_PER_SECOND = 25, 100
LOWEST_HERTZ, PRE_EMPHASIS = 20, 0.97
# Kaldi's features are those of samples on the scale of 16-bit integers.
FULL_SCALE = 32768
# Full scale is 1. Mixing and filtering may go somewhat above it, but far above it the scale is another.
MAX_AMPLITUDE = 16


def mixed(channels: Floats) -> Floats:
    """Returns the mean of [frames, channels], or the loudest channel if an inverted one cancels the mean."""
    mean: Floats = channels.mean(1)
    energies = np.square(channels, dtype=np.float64).sum(0)
    cancels = 4 * len(energies) ** 2 * np.square(mean, dtype=np.float64).sum() < energies.sum()
    return channels[:, energies.argmax()] if cancels else mean


def at_full_scale(samples: Floats, is_int32: bool = False) -> Floats:
    """Scales 16-bit counts that were stored as floats or as 32-bit integers to the range of -1 to 1."""
    is_loud = bool((np.abs(samples) > 1).any())
    if is_loud or is_int32:
        counts = samples if is_loud else samples * np.float32(2**31)
        if ((np.abs(counts) <= FULL_SCALE) & (counts % 1 == 0)).all():
            return counts / np.float32(FULL_SCALE)
    if not (np.abs(samples) <= MAX_AMPLITUDE).all():
        raise ValueError("its samples are far outside the range of -1 to 1")
    return samples


def read_audio(file: str | os.PathLike[str] | bytes, sample_rate: int) -> Floats:
    """Returns one channel at `sample_rate`, from a file's path or its bytes."""
    soundfile = require("soundfile")
    try:
        with soundfile.SoundFile(
            io.BytesIO(file if isinstance(file, bytes) else Path(file).read_bytes())
        ) as sound:
            channels = sound.read(dtype="float32", always_2d=True)
            rate, is_int32 = sound.samplerate, sound.subtype == "PCM_32"
    except soundfile.LibsndfileError as error:
        raise ValueError(f"it cannot be read as audio ({error.error_string})") from error
    samples = mixed(at_full_scale(channels, is_int32))
    if rate != sample_rate and len(samples):
        samples = require("soxr").resample(samples, rate, sample_rate)
    return samples


def mel(hertz: npt.ArrayLike) -> Floats:
    scaled: Floats = 1127 * np.log(1 + np.asarray(hertz, np.float32) / 700)
    return scaled


def mel_filters(sample_rate: int, mel_bins: int, fft_size: int) -> Floats:
    """Returns triangular filters as [frequencies, mel bins]. They are rounded to float32, as in Kaldi."""
    spacing = (mel(sample_rate / 2) - mel(LOWEST_HERTZ)) / np.float32(mel_bins + 1)
    corners = mel(LOWEST_HERTZ) + np.arange(mel_bins + 2, dtype=np.float32) * spacing
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    at = mel(sample_rate / fft_size * np.arange(fft_size // 2))[:, None]
    filters: Floats = np.minimum((at - left) / (peak - left), (right - at) / (right - peak)).clip(0)
    return filters


def povey_window(size: int) -> Floats:
    return (np.hanning(size) ** 0.85).astype(np.float32)


def log_mel(samples: Floats, sample_rate: int, mel_bins: int) -> Floats:
    """Returns [frames, mel bins], with Kaldi's defaults but no dither. It drops an incomplete last window."""
    size = sample_rate * WINDOW_MILLISECONDS // 1000
    if len(samples) < size:
        raise ValueError(f"it is shorter than one window of {WINDOW_MILLISECONDS} ms")
    frames = np.lib.stride_tricks.sliding_window_view(samples, size)[:: sample_rate // FRAMES_PER_SECOND]
    centred = frames - frames.mean(1, keepdims=True)
    emphasised = centred - np.float32(PRE_EMPHASIS) * np.hstack([centred[:, :1], centred[:, :-1]])
    windowed = emphasised * povey_window(size) * FULL_SCALE
    fft_size = 1 << (size - 1).bit_length()
    power = np.abs(np.fft.rfft(windowed.astype(np.float64), fft_size)[:, :-1]) ** 2
    energies = power @ mel_filters(sample_rate, mel_bins, fft_size)
    features: Floats = np.log(energies.clip(np.finfo(np.float32).eps)).astype(np.float32)
    return features
