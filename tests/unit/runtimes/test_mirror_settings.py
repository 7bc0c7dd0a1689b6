"""What a box gets of a setting that names package mirrors."""

import pytest

from deskbox.runtimes.namespaces.host_image.preferences import Preferences

ALIAS = "http://127.0.0.1:2/mirror"


@pytest.mark.parametrize(
    "setting",
    [
        "https://index.test/simple https://wheels.test/whl/cu121",
        "https://npm.test",
        "http://localhost:3141/acme/staging/+simple/",
        "https://nexus.test/repository/acme-pypi/simple",
        "https://acme.test/artifactory/api/npm/acme-npm/",
        "https://gitlab.test/api/v4/projects/123456/packages/pypi/simple",
        "https://azure.test/acme/tools/_packaging/feed/npm/registry/",
        "sparse+https://mirror.test/crates-index/",
        "ssh://git@git.test/acme/index.git",
        "own=https://mirror.test/pypi/web/simple",
        "https://goproxy.test|https://proxy.test,direct",
        "sum.test+033de0ae+Ac4zctda0e5eza+HJyk9SxEdh+s3Ux18htTTAD8OuAn8 https://sum-mirror.test",
        "mirror.test:8080",
    ],
)
def test_an_ordinary_mirror_is_copied(setting):
    assert Preferences().mirror(setting) == setting


@pytest.mark.parametrize(
    ("setting", "copied"),
    [
        ("https://fury.test/hunter2/me/", f"{ALIAS}/fury.test/1/"),
        ("https://cloudsmith.test/hunter2/me/own/python/simple/", f"{ALIAS}/cloudsmith.test/1/python/simple/"),
        ("https://packagecloud.test/priv/hunter2/me/own/pypi/simple", f"{ALIAS}/packagecloud.test/1/pypi/simple"),
        ("https://conda.test/t/hunter2/simple", f"{ALIAS}/conda.test/1/simple"),
        ("https://nexus.test/repository/own/hunter2/simple", f"{ALIAS}/nexus.test/1/simple"),
        ("https://nexus.test/repository/own;hunter2/simple", f"{ALIAS}/nexus.test/1/simple"),
        ("sparse+HTTPS://a.test/hunter2/", f"sparse+{ALIAS}/a.test/1/"),
        ("https://a.test/hunter2,https://a.test/hunter2,direct", f"{ALIAS}/a.test/1,{ALIAS}/a.test/1,direct"),
        ("https://a.test/simple?key=a,hunter2", f"{ALIAS}/a.test/1/simple"),
        ("https://a.test/simple#hunter2", "https://a.test/simple"),
        ("https://me:a,hunter2@a.test/simple", "https://a.test/simple"),
        ("https://hunter2/a@a.test/simple", ""),
        ("https://me:hunter2/a@a.test/simple", ""),
        ("ssh://me:hunter2@a.test/index", ""),
        ("s3://me:hunter2@bucket/simple", ""),
        ("a.test/hunter2,direct", "direct"),
        ("file:///opt/index /opt/wheels", ""),
    ],
)
def test_whatever_could_be_a_credential_stays_outside(setting, copied):
    assert Preferences().mirror(setting) == copied
