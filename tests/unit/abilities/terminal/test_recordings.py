import asyncio
import json
from types import SimpleNamespace

import pytest

from deskbox.abilities.terminal.recordings import Recordings
from deskbox.auth.principal import Principal
from deskbox.base.errors import DeskboxError
from deskbox.base.home import Home

OWN_BOX, OTHER_BOX = "a" * 12, "b" * 12


def recordings_for(role, home):
    for started_at, box_id in enumerate((OWN_BOX, OTHER_BOX)):
        folder = Home(home).recordings / f"{box_id}-0123456789"
        folder.mkdir(parents=True)
        about = {"format": 1, "box_id": box_id, "box": "box", "terminal": "main", "started_at": started_at}
        (folder / "about.json").write_text(json.dumps(about))
    return Recordings(SimpleNamespace(home=home), Principal(role, role), {f"{OWN_BOX}-0123456789"})


def test_an_agent_sees_only_the_recordings_that_it_shares(tmp_path):
    recordings = recordings_for("agent", tmp_path)
    assert [each.box_id for each in asyncio.run(recordings.list_all())] == [OWN_BOX]
    assert recordings.folder_of(f"{OWN_BOX}-0123456789").is_dir()
    with pytest.raises(DeskboxError, match="no recording"):
        recordings.folder_of(f"{OTHER_BOX}-0123456789")


def test_the_owner_also_sees_the_recordings_of_deleted_boxes(tmp_path):
    recordings = recordings_for("owner", tmp_path)
    assert [each.box_id for each in asyncio.run(recordings.list_all())] == [OWN_BOX, OTHER_BOX]
