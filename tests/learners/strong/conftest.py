import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def single_thread():
    """Limit BLAS to one thread, as the workers do. Its threads contend on a loaded machine."""
    with threadpool_limits(1):
        yield
