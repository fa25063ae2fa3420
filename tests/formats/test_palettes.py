import numpy as np
import pytest
import torch
from scipy.cluster.vq import kmeans2

from eagles.formats.palettes import fit_codebook, fit_palette


def test_codebook_nears_the_least_possible_error_on_a_bell_curve():
    values = np.random.default_rng(0).normal(size=200_000).astype(np.float32)
    levels, indices = fit_codebook(values)
    least = np.sqrt(3) * np.pi / 2 / 256**2  # Panter and Dite's formula
    assert np.mean((levels[indices] - values) ** 2) < 1.15 * least


def test_few_distinct_values_or_rows_are_kept_exactly():
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(20, 9, generator=generator)[torch.randint(20, (500,), generator=generator)]
    palette, labels = fit_palette(rows, 32)
    assert torch.equal(palette[labels], rows)
    levels, indices = fit_codebook(rows.numpy())
    assert np.array_equal(levels[indices], rows)


@pytest.mark.parametrize("sample", [4000, 1000])
def test_palette_is_nearly_as_good_as_plain_kmeans(monkeypatch, sample):
    monkeypatch.setattr("eagles.formats.palettes.SAMPLE", sample)
    rows = torch.randn(4000, 6, generator=torch.Generator().manual_seed(0)) * 0.6 ** torch.arange(6)
    palette, labels = fit_palette(rows, 256)
    centres, members = kmeans2(rows.numpy(), 256, minit="points", rng=0)
    assert len(palette) <= 256
    assert (palette[labels] - rows).square().mean() < 1.2 * np.square(centres[members] - rows.numpy()).mean()
