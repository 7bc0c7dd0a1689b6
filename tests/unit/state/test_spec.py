import pydantic
import pytest

from deskbox.state.spec import BoxSpec
from deskbox.state.template import Template

from ..records import box_record

DATA = {"name": "data", "target": "/data"}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"mounts": [{"source": "/srv", "read_ony": True}]}, "read_ony"),
        ({"mounts": [{"source": "srv"}]}, "absolute path"),
        ({"name": "-box"}, "starting with a letter"),
        ({"name": "b" * 49}, "up to 48"),
        ({"name": "böx"}, "up to 48"),
        ({"env": {"A=B": ""}}, "hold ="),
        ({"env": {"A": "\0"}}, "NUL"),
        ({"env": {"A": "x" * (128 << 10)}}, "128 KiB"),
        ({"env": {f"V{n}": "x" * 100_000 for n in range(11)}}, "1 MiB"),
        ({"limits": {"memory_mb": 15}}, "at least 16"),
        ({"lifetime_seconds": 0}, "greater than 0"),
        ({"host_ports": [65536]}, "65535"),
        ({"volumes": [DATA, {"name": "other", "target": "/data/"}]}, "same target"),
    ],
)
def test_a_bad_spec_is_refused_with_its_reason(fields, named):
    with pytest.raises(pydantic.ValidationError) as raised:
        BoxSpec(**fields)
    (error,) = raised.value.errors()
    assert named in f"{error['loc']} {error['msg']}"


@pytest.mark.parametrize("path", ["/a/b/", "//a/./b", "/../a/c/../b"])
def test_paths_are_normalised(path):
    assert BoxSpec(workspace=path).workspace == "/a/b"


def test_a_boxs_own_mounts_and_volumes_override_its_templates():
    template = Template(volumes=[{"name": name, "target": f"/{name}"} for name in ("a", "b", "c")])
    spec = {"mounts": [{"source": "/srv", "target": "/a"}], "volumes": [{"name": "mine", "target": "/b"}]}
    assert [volume.name for volume in box_record(spec=spec, template=template).volumes] == ["c", "mine"]


def test_the_setup_key_changes_only_with_what_affects_the_result():
    template = Template(setup=["make"])
    changes = [{}, {"setup": ["make all"]}, {"env": {"A": "1"}}, {"user": "app"}]
    keys = {template.model_copy(update=change).setup_key("image") for change in changes}
    assert len(keys | {template.setup_key("other image")}) == 5
    assert Template(setup=["make"], start=["serve"]).setup_key("image") == template.setup_key("image")
