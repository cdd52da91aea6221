"""Synthesize whistles over noise. As a program, write calibration.npz and recording.wav."""

import wave

import numpy as np

RATE = 8000
WINDOW = 4992  # samples: 38 frames of 256, each 128 after the last
CLASSES = "background", "rising", "falling", "double"
RECORDING = "rising", "background", "double", "falling", "background", "rising"  # one each second


def tone(random: np.random.Generator, seconds: float, pitch: float, glide: float) -> np.ndarray:
    """`glide` is in octaves."""
    along = np.linspace(0, 1, int(seconds * RATE))
    waver = 0.01 * np.sin(2 * np.pi * random.uniform(4, 7) * seconds * along)
    phase = 2 * np.pi * np.cumsum(pitch * 2 ** (glide * (along - 0.5) + waver)) / RATE
    return np.sin(phase) * np.sqrt(np.sin(np.pi * along).clip(0))


def event(random: np.random.Generator, kind: str) -> np.ndarray:
    """The background has its own events, which must not count: a steady tone, or a clap."""
    pitch, seconds, glide = random.uniform(900, 2200), random.uniform(0.3, 0.45), random.uniform(0.5, 1)
    if kind == "double":
        pip = tone(random, seconds / 3, pitch, 0)
        return np.concatenate([pip, 0 * pip, pip])
    if kind == "background" and random.random() < 0.5:
        return random.normal(size=1200) * np.exp(-np.arange(1200) / random.uniform(50, 300)) / 2
    return tone(random, seconds, pitch, {"rising": glide, "falling": -glide, "background": 0}[kind])


def noise(random: np.random.Generator, count: int) -> np.ndarray:
    """From white to a rumble, at -60 to -40 dB."""
    shape = np.arange(1, count // 2 + 2) ** -random.uniform(0, 0.8)
    samples = np.fft.irfft(np.fft.rfft(random.normal(size=count)) * shape, count)
    return samples / samples.std() * 10 ** random.uniform(-3, -2)


def as_pcm(sound: np.ndarray) -> np.ndarray:
    return np.rint(sound * 32768).clip(-32768, 32767).astype(np.int16)


def clips(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Windows and their classes. A window that misses much of a whistle is background."""
    random = np.random.default_rng(seed)
    x, y = np.zeros((count, WINDOW), np.int16), np.zeros(count, np.int64)
    for index in range(count):
        label, is_whole = random.integers(len(CLASSES)), random.random() < 0.6
        sound, samples = noise(random, 3 * WINDOW), event(random, CLASSES[label])
        if is_whole:
            start = WINDOW + random.integers(WINDOW - len(samples))
        else:
            inside = int(random.uniform(0, 0.6) * len(samples))
            start = random.choice([WINDOW - len(samples) + inside, 2 * WINDOW - inside])
        sound[start : start + len(samples)] += samples * 10 ** random.uniform(-1.5, -0.2)
        x[index], y[index] = as_pcm(sound[WINDOW : 2 * WINDOW]), label * is_whole
    return x, y


def recording(seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    sound = noise(random, (len(RECORDING) + 2) * RATE)
    for second, kind in enumerate(RECORDING, 1):
        samples = event(random, kind)
        sound[second * RATE :][: len(samples)] += samples * 10 ** random.uniform(-1.3, -0.3)
    return as_pcm(sound)


if __name__ == "__main__":
    np.savez("calibration.npz", x=clips(300, seed=1)[0])
    with wave.open("recording.wav", "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(recording(seed=2).astype("<i2").tobytes())
