import pytest


@pytest.fixture(params=["always", "auto"])
def policy(request, monkeypatch):
    """Runs a test with everything recorded, and with the policy that users get."""
    monkeypatch.setenv("MGBCORE_RECORD", request.param)
    return request.param


@pytest.fixture
def default_policy(monkeypatch):
    monkeypatch.delenv("MGBCORE_RECORD")
