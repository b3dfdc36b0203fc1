import functools

import pytest


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """A tiny model's folder. Its tokenizer loads once, since that takes longer than training it."""
    from mulligan.models.rendering import Renderer
    from tests.support.tiny import tiny_model

    load = functools.cache(Renderer.load)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Renderer, "load", lambda name: load(str(name)))
        yield tiny_model(tmp_path_factory.mktemp("base"))
