"""`replace` takes a short cut past pydantic, and must end where pydantic would."""

import pytest

from podnic.model.objects.claim import NICClaimStatus


@pytest.mark.parametrize("changes", [{}, {"epoch": 2, "mac": ""}, {"epoch": 2, "unknown": 1}])
def test_a_copy_is_what_pydantic_would_make(changes):
    original = NICClaimStatus.model_validate({"vxnet": "lan", "fromNewerRelease": [1]})
    before = original.model_copy(deep=False).__getstate__()
    assert original.replace(**changes).__getstate__() == (
        original.model_copy(update=changes).__getstate__()
    )
    assert original.__getstate__() == before
