"""A reader written from docs/splat-picture-format.md, sharing no code with the product."""

import math
from collections import Counter

import numpy as np

RANGES = [0, 1, 2, 3, 4, 5, 6, 8, 11, 16, 24, 40, 64, 128, 256, 1024, 4096]
AXES = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


def untied(value):
    """Rounds, far enough from a tie that every machine's maths library agrees."""
    assert abs(value % 1 - 0.5) > 1e-7
    return round(value)


def directions(parts, a, b):
    z = 3.25 * parts * (a / b - b / a)
    return max(1, 2 * untied(z / 2)) if z < 16 else 16 * untied(z / 16)


def grid(side, parts, a, b, direction, count):
    cosine, sine = math.cos(math.pi * direction / count), math.sin(math.pi * direction / count)
    level = 4 * direction <= count or 4 * direction >= 3 * count
    extent = math.hypot(a * cosine, b * sine) if level else math.hypot(a * sine, b * cosine)
    cuts = [max(1, untied(side * parts / (0.65 * deviation))) for deviation in (extent, a * b / extent)]
    return cuts if level else cuts[::-1]


def hilbert(x, y, bits):
    digits = []
    for bit in reversed(range(bits)):
        x_bit, y_bit = x >> bit & 1, y >> bit & 1
        digits.append(3 * x_bit ^ y_bit)
        if not y_bit:
            x, y = (~y, ~x) if x_bit else (y, x)
    return digits


class Reader:
    def __init__(self, payload):
        self.step, self.state, self.rest = (
            2 ** (payload[0] / 8),
            int.from_bytes(payload[1:5]),
            list(payload[5:]),
        )
        self.contexts, self.overall, self.regions = {}, [16] * 16, Counter()

    def weighted(self, weights):
        starts = [32752 * sum(weights[:i]) // sum(weights) + i for i in range(len(weights) + 1)]
        choice = max(i for i, start in enumerate(starts) if start <= self.state % 32768)
        low, high = starts[choice : choice + 2]
        self.state = (high - low) * (self.state // 32768) + self.state % 32768 - low
        while self.state < 2**23:
            self.state = 256 * self.state + self.rest.pop(0)
        return choice

    def counted(self, context, choices, first=(8,) * 16):
        weights = self.contexts.setdefault(context, list(first))
        choice = self.weighted(weights[:choices])
        weights[choice] += 8
        return choice

    def uniform(self, n):
        if n == 1:
            return 0
        width = (n + 15) // 16
        runs = [range(start, min(start + width, n)) for start in range(0, n, width)]
        run = runs[self.weighted([len(run) for run in runs])]
        return run[self.uniform(len(run))]

    def number(self, digits):
        return digits and 2 ** (digits - 1) + self.uniform(2 ** (digits - 1))

    def splats(self, width, height):
        for layer in range(7, -1, -1):
            side = 2 ** max(1, layer - 1)
            cells = [(x, y) for x in range(math.ceil(width / side)) for y in range(math.ceil(height / side))]
            bits = max(cells[-1]).bit_length()
            cells.sort(key=lambda cell: hilbert(*cell, bits))
            count, place = self.number(self.uniform(16)), 0
            shift = max(0, (len(cells) // max(count, 1)).bit_length() - 4)
            for _ in range(count):
                digits = self.counted("gap", 16)
                if digits == 15:
                    place += self.uniform(len(cells))
                else:
                    place += self.number(digits) * 2**shift + self.uniform(2**shift)
                yield self.splat(layer, side, *cells[place])
        assert (self.state, self.rest) == (2**23, [])

    def splat(self, layer, side, x, y):
        tier = self.counted(("tier", layer), 3)
        parts = 2**tier
        length = layer * parts + self.uniform(parts)
        slimness = parts * self.counted(("octave", layer), min(6, layer + 1))
        slimness += self.uniform(min(parts, length + 1 - slimness))
        a, b = 2 ** (length / parts - 1), 2 ** ((length - slimness) / parts - 1)
        count = directions(parts, a, b)
        direction = 0 if count == 1 else self.direction(count, x * side // 16, y * side // 16)
        x, y = (
            side * (cell + (self.uniform(n) + 0.5) / n)
            for cell, n in zip((x, y), grid(side, parts, a, b, direction, count))
        )
        sign, levels = 1, []
        for channel in range(3):
            bucket = self.counted(("level", tier, channel), 16, [4] * 9 + [2] * 2 + [1] * 5)
            magnitude = RANGES[bucket] + self.uniform(RANGES[bucket + 1] - RANGES[bucket])
            if magnitude and self.counted(("sign", channel), 2):
                sign = -sign
            levels.append(sign * magnitude)
        colour = self.step / math.sqrt(math.pi * a * b) * (levels @ AXES)
        return [x, y, math.log2(a), math.log2(b), direction / count, *colour]

    def direction(self, count, x, y):
        sectors = min(count, 16)
        bearings = [(16 * j + sectors // 2) // sectors for j in range(sectors)]
        sector = self.weighted(
            [1 + 256 * self.overall[b] // sum(self.overall) + self.regions[x, y, b] for b in bearings]
        )
        self.overall[bearings[sector]] += 8
        for dx, dy, turn in np.ndindex(3, 3, 3):
            gain = (48 >> abs(dx - 1) + abs(dy - 1)) // (1 if turn == 1 else 4)
            self.regions[x + dx - 1, y + dy - 1, (bearings[sector] + turn - 1) % 16] += gain
        each = count // sectors
        return (sector * each + self.uniform(each) - each // 2) % count
