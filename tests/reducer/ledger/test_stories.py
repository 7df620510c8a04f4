from contextlib import closing

import pytest

from tests.model import Model
from tests.reducer.ledger.rig import Rig
from tests.stories import STORIES, play


@pytest.mark.parametrize("name", STORIES)
def test_the_core_follows_the_story(name, tmp_path):
    with closing(Rig(tmp_path)) as rig:
        play(STORIES[name], rig.apply)


@pytest.mark.parametrize("name", STORIES)
def test_the_core_follows_the_story_though_it_restarts_before_every_command(name, tmp_path):
    with closing(Rig(tmp_path, cache_rows=0)) as rig:
        play(STORIES[name], lambda line: rig.restart() or rig.apply(line))


@pytest.mark.parametrize("name", STORIES)
def test_the_model_follows_the_story(name):
    play(STORIES[name], Model().apply)
