import pytest

import zoo


@pytest.mark.parametrize("check", zoo.checks("pseudo_label"), ids=str)
def test_it_keeps_the_contract(check):
    check()
