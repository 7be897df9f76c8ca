from importlib import import_module

import pytest

from vero.moved import MOVED


@pytest.mark.parametrize("old", MOVED)
def test_released_path_gives_the_module_that_has_its_names_now(old):
    assert import_module(old) is import_module(MOVED[old])
