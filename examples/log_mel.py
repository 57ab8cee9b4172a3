"""A speech model's audio front end, from samples to a log-mel spectrogram, in NumPy and SciPy.

Plain, it stores every frame, every spectrum and every power. Compiled, those exist only for a few
hundred frames at a time. Pass a WAV file, or else it makes ten minutes of a rising tone in noise.
"""

import argparse
import timeit
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.fft
import scipy.io.wavfile
from numpy.lib.stride_tricks import sliding_window_view

import mgbcore as mg

FRAME_SECONDS, HOP_SECONDS, BANDS = 0.025, 0.010, 80
LOWEST_POWER = 1e-10


def log_mel(wave: np.ndarray, window: np.ndarray, hop: int, filters: np.ndarray) -> np.ndarray:
    emphasised = wave[1:] - 0.97 * wave[:-1]
    padded = np.pad(emphasised, len(window) // 2, mode="reflect")
    spectra = scipy.fft.rfft(sliding_window_view(padded, len(window))[::hop] * window)
    powers = spectra.real**2 + spectra.imag**2
    return np.log10(np.maximum(powers @ filters, LOWEST_POWER))


def mel_filters(frame_length: int, rate: int) -> np.ndarray:
    """A triangle for each band, evenly spaced on the mel scale, as the columns of a matrix."""
    mels = np.log1p(np.fft.rfftfreq(frame_length, 1 / rate) / 700)
    distances = mels[:, None] / mels[-1] * (BANDS + 1) - np.arange(1, BANDS + 1)
    return np.maximum(1 - abs(distances), 0).astype(np.float32)


def read_wave(path: Path) -> tuple[int, np.ndarray]:
    """The rate, and the mean of the channels with a peak of 1."""
    rate, samples = scipy.io.wavfile.read(path)
    wave = samples.astype(np.float32)
    wave = wave.mean(1) if wave.ndim > 1 else wave
    if len(wave) < FRAME_SECONDS * rate:
        raise ValueError(f"it is shorter than one frame of {FRAME_SECONDS} s")
    wave -= wave.mean()
    return rate, wave / (abs(wave).max() or 1)


def rising_tone() -> tuple[int, np.ndarray]:
    rate = 16_000
    seconds = np.arange(600 * rate) / rate
    noise = np.random.default_rng(0).normal(0, 0.01, len(seconds))
    return rate, (np.sin(2 * np.pi * 6 * seconds**2) / 2 + noise).astype(np.float32)


def measured(name: str, call: Callable[[], np.ndarray]) -> np.ndarray:
    seconds = min(timeit.repeat(call, number=1, repeat=8))
    mg.empty_cache()
    tracemalloc.start()
    result = call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    print(f"{name:9}{seconds * 1e3:8.1f} ms{peak / 1e6:8.1f} MB at the peak")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav", type=Path, nargs="?")
    path = parser.parse_args().wav
    try:
        rate, wave = rising_tone() if path is None else read_wave(path)
    except (OSError, ValueError) as error:
        parser.error(f"cannot use {path}: {error}")
    length = round(FRAME_SECONDS * rate)
    window = np.hanning(length + 1)[:-1].astype(np.float32)
    arguments = wave, window, round(HOP_SECONDS * rate), mel_filters(length, rate)

    compiled = mg.compile(log_mel)
    got = measured("compiled", lambda: compiled(*arguments))
    want = measured("plain", lambda: log_mel(*arguments))
    if not np.allclose(got, want, atol=1e-4):
        raise SystemExit("The result differs from NumPy's.")
    print(f"{len(got):,} frames of {BANDS} bands, which agree within {abs(got - want).max():.0e}.")


if __name__ == "__main__":
    main()
