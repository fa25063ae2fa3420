import pytest

from eagles.capture import load_scene
from eagles.demo import write_demo


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    write_demo(folder, photos=24, size=(96, 64), points=1200)
    return folder


@pytest.fixture(scope="session")
def small_scene(small_data):
    return load_scene(small_data)
