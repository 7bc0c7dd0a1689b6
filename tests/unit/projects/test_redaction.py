import codecs
import re

import pytest

from deskbox.projects.protection.redaction import holds_provider_token, redact, unredact
from deskbox.projects.protection.secret_names import secret_name

PEM = "PRIVATE KEY-----"
TOKEN = "ghp" + "_" + "aB3dE5" * 6
# Each credential is between « and ».
FILES = {
    ".env": f"""\
# The API key: ask the team. Café.
PORT=3000
export DB_PASSWORD=«hunter two» # the staging one
API_KEY="«a\\"b»"
SECRET_KEY = '«$ecret#1»'
SMTP_PASS=«pa#ss»
QUOTED_TOKEN=«'it'"'"'s'»
# OLD_TOKEN=«retired»
DATABASE_URL=postgres://app:«p@ss/word»@localhost:5432/app?sslmode=disable
REDIS_URL=redis://:«pw»@cache
SEARCH=https://example.com/find?api_key=«abc»&limit=5
CONNECTION="Server=db;User Id=sa;Password=«s3»;Encrypt=true"
GOOGLE={{"type": "service", "client_secret": "«shh»", "port": 1}}
SLACK_WEBHOOK_URL=«https://example.com/services/abc»
UNNAMED=«{TOKEN}»
RANDOM=«q8Zr1XkP0vLm3TnB7yWc»
SIGNING_KEY="«first
second»"
TLS="-----BEGIN {PEM}\\n«MIIabc»\\n-----END {PEM}\\n"
EMPTY_TOKEN=
NO_PASSWORD= # none
SAME_TOKEN=${{API_KEY}}
AUTH_ENABLED=true
TOKEN_URL=https://example.com/oauth/token
MAX_TOKENS=4096
MODEL=claude-3-5-sonnet-20241022
UPLOADS=/var/lib/application/uploads
LOGGER=org.example.ApplicationLoggerFactory
""",
    ".npmrc": "registry=https://example.com/\n//example.com/:_authToken=«abc»\n//example.com/:_password=«d2hhdA==»\n",
    ".pypirc": "[pypi]\nusername = __token__\npassword = «two #words»\n",
    ".netrc": "machine example.com login me password «pw»\nmachine b\n  password\n  «next»\n",
    ".pgpass": "db:5432:*:app:«p\\:w»\n",
    ".git-credentials": "https://me:«pw»@example.com\n",
    ".aws/credentials": "[default]\naws_secret_access_key = «abc/def»\nregion = eu-west-1\n",
    "prod.tfvars": 'size = 2\ndb_password = "«x y»"\nssh_key = <<EOT\n«a\nb»\nEOT\ntokens = ["«a", "b»"]\n',
    "secrets.yml": "production:\n  host: db\n  password: «a b»\n  key: |\n    «one\n    two»\n  auth:\n    user: me\n",
    "secret.yaml": "kind: Secret\ndata:\n  db: «cHc=»\nmore: {pin: «1 2», size: 3}\n",
    "secrets.json": '{"passwords": {"db": "«a}»", "host": "h"}, "db": "name"}',
    "credentials.json": '{"installed": {"project": "p", "clientSecret": "«s»"}, "auth": {"user": "me"}}',
    ".mcp.json": '{"args": ["--api-key", "«abc»"], "headers": {"Authorization": "«Bearer abc»"}}',
    "id_rsa": f"-----BEGIN OPENSSH {PEM}\n«b3Bl\nbnNz»\n-----END OPENSSH {PEM}\n",
    "config/master.key": "«0123abc»\n",
    "ca.pem": "# Issuer\n-----BEGIN CERTIFICATE-----\nq8Zr1XkP0vLm3TnB7yWc\n-----END CERTIFICATE-----\n",
}
SAVED_AS = {
    "plain": str.encode,
    "bom-crlf": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "latin-1": lambda text: text.encode("latin-1"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be-no-bom": lambda text: text.encode("utf-16-be"),
    "no-final-newline": lambda text: text.rstrip("\n").encode(),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("name", FILES)
def test_only_the_credentials_are_replaced_and_an_edit_gets_them_back(name, save):
    layout, real = secret_name(name).layout, re.sub("[«»]", "", FILES[name])
    shown = redact(real.encode(), layout).decode()
    assert re.sub(r"deskbox-hidden-\w+", "…", shown) == re.sub("«[^»]*»", "…", FILES[name])
    assert redact(save(real), layout) == save(shown)
    assert redact(save(shown), layout) == save(shown)
    added = "" if layout == "key" else "# edited\n"
    assert unredact(save(added + shown), save(real), layout) == save(added + real)


def test_a_placeholder_tells_nothing_about_its_value():
    assert redact(b"TOKEN=a\n", "env") == redact(b"TOKEN=longer\n", "env") == b"TOKEN=deskbox-hidden-TOKEN\n"


def test_a_value_comes_back_only_under_its_own_setting():
    edited = b"NEW_TOKEN=deskbox-hidden-TOKEN\nGREETING=deskbox-hidden-TOKEN\n"
    assert unredact(edited + b"TOKEN=deskbox-hidden-TOKEN\n", b"TOKEN=real\n", "env") == edited + b"TOKEN=real\n"


@pytest.mark.parametrize(
    "data",
    [
        b"b0VIM\0\0hunter2",
        b"A=1\n" + "TOKEN=hunter2".encode("utf-16-le"),
        "A=1\n".encode("utf-16") + b"TOKEN=hunter2\n",
    ],
)
def test_what_is_not_one_text_is_replaced_whole(data):
    assert redact(data, "env") == b"deskbox-hidden-file\n"
    assert unredact(b"deskbox-hidden-file\n", data, "env") == data


@pytest.mark.timeout(20)
@pytest.mark.parametrize("piece", ["eyJ", '"key":{', "a key=b ", 'a key=\\"'])
def test_a_long_line_takes_no_quadratic_time(piece):
    assert b"hunter2" not in redact(f"TOKEN=hunter2\n{piece * 20_000}".encode(), "settings")


def test_a_made_up_token_is_not_a_providers():
    assert holds_provider_token(f"A={TOKEN}".encode("utf-16"))
    assert not holds_provider_token(b"A=sk-test\nB=ghp_" + b"x" * 36)


@pytest.mark.parametrize(
    "path", [".env.local", "a/prod.env", ".env~", ".env.swp", "#.env#", ".id_rsa.swp", ".kube/config"]
)
def test_names_of_secrets(path):
    assert secret_name(path)


@pytest.mark.parametrize(
    "path", [".env.example", ".env.sample~", "example.env", ".env.d.ts", "id_rsa.pub", "secrets.py"]
)
def test_names_that_only_look_secret(path):
    assert secret_name(path) is None
