import os
from pathlib import Path

import pytest

import eagles  # noqa: F401 (before torch, so that its setting for idle threads holds)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scenes and files, which is not part of the project."""
    folder = os.environ.get("EAGLES_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("EAGLES_TEST_DATA does not name a folder")
    return Path(folder).resolve()
