"""Random functions from Fourier features to colours."""

import numpy as np

from eagles.patterns.palette import Palette

NEURONS = 24
GAIN = 1.25  # makes up for what tanh takes, so that deep networks do not fade to one colour


def random_layer(rng: np.random.Generator, outputs: int, inputs: int) -> np.ndarray:
    """Weights that keep the variance of their input."""
    return (rng.standard_normal((outputs, inputs)) / inputs**0.5).astype(np.float32)


class Network:
    """A perceptron whose outputs pick from a palette."""

    def __init__(self, rng: np.random.Generator, features: int, depth: int) -> None:
        self.palette = Palette.random(rng)
        self.head = random_layer(rng, 3, NEURONS)
        self.layers = [GAIN * random_layer(rng, NEURONS, NEURONS if i else features) for i in range(depth)]

    def __call__(self, features: np.ndarray) -> np.ndarray:  # [F, H, W] -> [H, W, 3] sRGB in [0, 1]
        activations = features.reshape(len(features), -1)
        for layer in self.layers:
            activations = layer @ activations
            np.tanh(activations, out=activations)
        tone, warmth, ripple = (self.head @ activations).reshape(3, *features.shape[1:])
        # A rounded sawtooth gives crisp folds, like layers of paper.
        folds = np.arctan2(np.sin(12 * ripple), 1.12 + np.cos(12 * ripple))
        tone = 0.5 + 0.5 * np.tanh(1.1 * tone + 0.15 + 0.2 * folds)
        return self.palette.at(tone, 0.5 + 0.5 * np.tanh(6 * warmth + 0.5 + folds))


class Tree:
    """A decision tree that splits on random mixtures of the features, with a flat colour at each leaf."""

    def __init__(self, rng: np.random.Generator, features: int, depth: int) -> None:
        palette = Palette.random(rng)
        self.leaves = 2**depth
        # Node n has children 2n and 2n + 1; the root is 1.
        self.splits = random_layer(rng, self.leaves, features)
        self.thresholds = rng.normal(0, 0.25, self.leaves).astype(np.float32)
        # Steps of the golden ratio keep sibling leaves, which share a border, apart in tone.
        tones = (rng.random() + 0.618 * np.arange(self.leaves)) % 1
        self.colours = palette.at(tones**0.8, rng.integers(2, size=self.leaves))

    def __call__(self, features: np.ndarray) -> np.ndarray:  # [F, H, W] -> [H, W, 3] sRGB in [0, 1]
        """The features must lie on a grid of at least 2x2: neighbours antialias the borders."""
        picture = np.zeros((3, *features.shape[1:]), np.float32)
        pending = [(1, np.ones_like(picture[0]))]
        while pending:
            node, share = pending.pop()
            if node >= self.leaves:
                picture += self.colours[node - self.leaves, :, None, None] * share
            elif share.any():
                margin = np.tensordot(self.splits[node], features, 1) - self.thresholds[node]
                above = share * coverage(margin)
                pending += [(2 * node, share - above), (2 * node + 1, above)]
        return picture.transpose(1, 2, 0)


def coverage(margin: np.ndarray) -> np.ndarray:  # [H, W]
    """The share of each pixel in which a smooth function is positive."""
    down, across = np.gradient(margin)
    return (0.5 + margin / np.sqrt(down * down + across * across + 1e-20)).clip(0, 1)
