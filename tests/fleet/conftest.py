import pytest

from mulligan.models.fleet import replica
from tests.pipeline.conftest import base  # noqa: F401


@pytest.fixture(autouse=True)
def _quick_checks(monkeypatch, tmp_path):
    monkeypatch.setattr(replica, "SECONDS_BETWEEN_CHECKS", 0.05)
    monkeypatch.chdir(tmp_path)
