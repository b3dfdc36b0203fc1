"""Marks the tests that need the real sandbox."""

import os

import pytest

from mulligan import MulliganError
from mulligan.envs.code.running import require_sandbox


@pytest.fixture
def sandbox():
    try:
        require_sandbox()
    except MulliganError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))
