from contextlib import closing

import pytest

from tests.integrations.coding_agents.home import POLICY, Home


@pytest.fixture
def home(tmp_path):
    with closing(Home(tmp_path.resolve())) as made:
        made.policy.write_text(POLICY)
        yield made
