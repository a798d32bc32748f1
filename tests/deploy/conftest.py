import shutil

import pytest

from benchmarks import namespaces
from tests.deploy.container import Images


@pytest.fixture(scope="session")
def images(require, tmp_path_factory):
    require(namespaces.available(), "root and iproute2, to make namespaces")
    root = tmp_path_factory.mktemp("images")
    try:
        yield Images(root)
    finally:
        shutil.rmtree(root)


@pytest.fixture
def network(require):
    require(namespaces.available(), "root and iproute2, to make namespaces")
    with namespaces.Network() as made:
        yield made
