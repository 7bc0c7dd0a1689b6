"""Box records for unit tests."""

from deskbox.state.records import BoxRecord
from deskbox.state.spec import BoxSpec


def box_record(name="box", spec=None, **fields):
    defaults = {"id": f"id-{name}", "runtime": "host", "image": "host", "made_by": "agent", "created_at": 0}
    return BoxRecord(name=name, spec=BoxSpec(**(spec or {})), **(defaults | fields))
