import pytest

from support.gpus import GPUS, using_gpu


@pytest.fixture(params=GPUS)
def gpu(request):
    with using_gpu(request.param) as found:
        yield found
