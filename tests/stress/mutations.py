"""Damaging files at random, in the ways that parsers are weakest against."""

import math
import os
import random
import re
import struct
import time

SECONDS = float(os.environ.get("EAGLES_FUZZ_SECONDS", 0))  # of CPU a test; else a quick, fixed set
QUICK_TRIALS = 120
INTEGERS = (
    0,
    1,
    2,
    3,
    21,
    22,
    80,
    127,
    128,
    255,
    256,
    2**15,
    2**16 - 1,
    19_000_000,
    2**31 - 1,
    2**32 - 1,
    2**63,
)
FLOATS = 0.0, -1.0, 1e-40, 1e-9, 1e9, 3e38, -3e38, math.inf, math.nan
WORDS = (
    "",
    "-1",
    "-0.0",
    "1e-320",
    "1e308",
    "1e999",
    "9" * 30,
    "1,5",
    "nan",
    "null",
    "true",
    "[[1]]",
    "{}",
    '".."',
)
TOKEN = re.compile(rb'"[^"\n]{0,40}"|[-\w.+]+')


def trials():
    """A random generator for each. The test's report names the last, so that it can be repeated."""
    end, number = time.process_time() + SECONDS, 0
    try:
        while time.process_time() < end if SECONDS else number < QUICK_TRIALS:
            yield random.Random(number)
            number += 1
    finally:
        print(f"Reached trial {number}")


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 1, 2, 3, 8])):
        at = int(len(content) * rng.random() ** rng.choice([1, 3, 6]))  # headers come first
        is_text = content[at : at + 40].isascii() and content[at : at + 40].count(0) == 0
        rng.choice(_EDITS + [_swap_word] * 12 * is_text)(content, at, rng)
    return bytes(content)


def _overwrite(content, at, new):
    content[at : at + len(new)] = new


def _flip(content, at, rng):
    _overwrite(content, at, bytes(byte ^ 1 << rng.randrange(8) for byte in content[at : at + 1]))


def _put_integer(content, at, rng):
    _overwrite(content, at, rng.choice(INTEGERS).to_bytes(8, "little")[: rng.choice([1, 2, 4, 8])])


def _put_float(content, at, rng):
    _overwrite(content, at, struct.pack(rng.choice(["<f", "<d"]), rng.choice(FLOATS)))


def _put_noise(content, at, rng):
    _overwrite(content, at, rng.randbytes(rng.choice([1, 1, 4, 60])))


def _cut(content, at, rng):
    del content[at : at + rng.choice([1, 4, 100, len(content)])]


def _repeat(content, at, rng):
    content[at:at] = content[at : at + rng.choice([1, 4, 100])] * rng.choice([1, 1, 50])


def _swap_word(content, at, rng):
    if token := TOKEN.search(content, at):
        other = TOKEN.search(content, rng.randrange(len(content))) or token
        new = rng.choice([str(rng.choice(INTEGERS)).encode(), rng.choice(WORDS).encode(), other[0]])
        content[token.start() : token.end()] = new


_EDITS = [_flip, _flip, _put_integer, _put_integer, _put_float, _put_noise, _cut, _repeat]
