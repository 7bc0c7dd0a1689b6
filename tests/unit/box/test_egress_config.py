"""The package hosts that one server leaves for the next."""

import pytest

from deskbox.base.home import Home
from deskbox.base.settings import Settings
from deskbox.base.tasks import BackgroundTasks
from deskbox.box.config import Defaults
from deskbox.box.egress_config import EgressConfig
from deskbox.egress import packages
from deskbox.state.vault import Vault

from ..records import box_record

pytestmark = pytest.mark.anyio


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / "home")
    home.create()
    return home


def egress_config(home):
    return EgressConfig(home.path, Vault(home.path / "secrets.json"), BackgroundTasks())


async def recovered_packages(home):
    record = box_record(spec={"network": "allowlist", "allow": ["packages"]}, made_by="owner")
    config = Defaults(Settings(home=home.path, root=home.path.parent / "work", runtime="host")).base_config(record)
    return (await egress_config(home).complete(config, record, is_recovery=True)).network.packages


async def test_a_recovered_box_keeps_the_hosts_that_the_previous_server_found(home, monkeypatch):
    async def rules():
        return ("index.test:443",)

    monkeypatch.setattr(packages, "rules", rules)
    assert await recovered_packages(home) == ()
    await egress_config(home).packages()
    assert (home.run / "packages.json").read_text() == '{"format": 1, "rules": ["index.test:443"]}'
    assert await recovered_packages(home) == ("index.test:443",)


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": 2, "rules": ["index.test:443"]}'])
async def test_an_unusable_cache_does_not_stop_a_recovery(home, text):
    (home.run / "packages.json").write_text(text)
    assert await recovered_packages(home) == ()
