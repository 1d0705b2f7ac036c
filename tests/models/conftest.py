import pytest
from fake_providers import FakeProvider
from vendors import KINDS, Vendor, private_environment  # noqa: F401


@pytest.fixture(params=KINDS)
def vendor(request):
    with FakeProvider() as server:
        yield Vendor(server, request.param)
