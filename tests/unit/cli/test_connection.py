import io
from argparse import Namespace

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.cli.connection import run_job
from deskbox.client.rest import RestClient


def test_a_job_whose_stream_ends_early_says_so_plainly(monkeypatch, tmp_path):
    monkeypatch.setattr(RestClient, "open", lambda *_, **__: io.BytesIO(b'{"type": "progress", "st'))
    with pytest.raises(DeskboxError) as raised:
        run_job(Namespace(command="image", home=tmp_path, runtime=None), "/v1/images/pull")
    assert raised.value.code == "outcome_unknown"
    assert raised.value.message.startswith("The connection to the server ended before the result came, so ")
