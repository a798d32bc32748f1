import pytest

from benchmarks import namespaces


@pytest.fixture
def network(require):
    require(namespaces.available(), "root and iproute2, to make namespaces")
    with namespaces.Network() as made:
        yield made
