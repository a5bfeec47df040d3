import pytest

import zoo


@pytest.mark.parametrize("check", zoo.checks("my_tent"), ids=str)
def test_it_keeps_the_contract(check):
    check()
