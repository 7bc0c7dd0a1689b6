"""The file that holds the owner's secrets."""

import json

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.state.database import Store
from deskbox.state.vault import StoredSecret, Vault

VALUE = 'a "quoted" \\ value'
SECRET = StoredSecret(value=VALUE, placeholder="deskbox_1", hosts=["api.test"], env=["API"], boxes=["default"])


@pytest.mark.anyio
async def test_secrets_are_stored_privately_in_format_1_and_read_back(tmp_path):
    path = tmp_path / "secrets.json"
    vault = Vault(path)
    assert vault.all == {}
    await vault.replace({"api": SECRET}, Store(tmp_path / "state.db").writer)
    text = path.read_text()
    assert text.startswith('{"format":1,"certificate":"-----BEGIN')
    assert text.endswith(f',"secrets":{{"api":{SECRET.model_dump_json(exclude_none=True)}}}}}')
    assert path.stat().st_mode & 0o777 == 0o600
    assert (Vault(path).all, Vault(path).authority) == ({"api": SECRET}, vault.authority)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (VALUE, "Cannot read .* add the secrets again"),
        ("[]", "Cannot read"),
        (json.dumps({"secrets": {}}), "Cannot read"),
        (json.dumps({"format": 1, "secrets": {"api": {"value": VALUE}}}), "Cannot read"),
        (json.dumps({"format": 2, "key": VALUE}), "newer Deskbox"),
    ],
)
def test_an_unusable_file_is_refused_unchanged_and_unquoted(tmp_path, text, advice):
    path = tmp_path / "secrets.json"
    path.write_text(text)
    with pytest.raises(DeskboxError, match=advice) as raised:
        Vault(path)
    assert (raised.value.code, path.read_text()) == ("invalid_settings", text)
    assert "quoted" not in str(raised.value).replace(str(path), "")
