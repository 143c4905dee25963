"""The cases that every source and every destination must pass. They need pytest."""

import pytest

pytest.register_assert_rewrite(
    f"{__name__}.source", f"{__name__}.destination", f"{__name__}.shared"
)
