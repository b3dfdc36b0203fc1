from functools import cache

import pytest

from tests.exports.runs import save_model


@pytest.fixture(scope="session")
def model_with(tmp_path_factory):
    """The folder of a tiny model with the named chat template."""
    return cache(lambda name: save_model(tmp_path_factory.mktemp(name), name))


@pytest.fixture(autouse=True)
def in_the_exports_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
