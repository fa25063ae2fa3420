import numpy as np
import torch
from scipy.spatial.transform import Rotation

from eagles.maths.geometry import least_turned, morton_cells, morton_codes, rotation_matrices


def covariances(quaternions, log_scales):
    axes = (
        Rotation.from_quat(quaternions, scalar_first=True).as_matrix() * np.exp(log_scales.numpy())[:, None]
    )
    return axes @ axes.transpose(0, 2, 1)


def test_morton_codes_interleave_bits():
    cells = torch.randint(2**21, (200, 3), generator=torch.Generator().manual_seed(0))
    expected = [
        int("".join(map("".join, zip(*(f"{v:021b}" for v in cell[::-1])))), 2) for cell in cells.tolist()
    ]
    assert morton_codes(cells).tolist() == expected
    assert torch.equal(morton_cells(torch.tensor(expected)), cells)


def test_rotation_matrices_match_scipy():
    quaternions = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
    expected = Rotation.from_quat(quaternions, scalar_first=True).as_matrix()
    np.testing.assert_allclose(rotation_matrices(quaternions), expected, atol=1e-6)


def test_least_turned_keeps_the_ellipsoid_and_beats_every_other_naming():
    quaternions, log_scales = torch.randn(300, 7, generator=torch.Generator().manual_seed(0)).split([4, 3], 1)
    turned, renamed = least_turned(quaternions, log_scales)
    np.testing.assert_allclose(covariances(turned, renamed), covariances(quaternions, log_scales), atol=1e-3)
    before = Rotation.from_quat(quaternions, scalar_first=True)
    least = np.min([(before * turn).magnitude() for turn in Rotation.create_group("O")], axis=0)
    np.testing.assert_allclose(Rotation.from_quat(turned, scalar_first=True).magnitude(), least, atol=1e-5)
    assert (turned[:, 0] == 1).all()
