import pytest

from compiling import compiled, encoder


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """The encoder, compiled for this processor."""
    folder = tmp_path_factory.mktemp("stored")
    return compiled(folder, encoder(), "--device cpu --extent length=1:40")
