# A Flask app with a C extension, installed for development in a virtual environment.
cat > pyproject.toml <<'END'
[build-system]
requires = ["setuptools>=75"]
[project]
name = "shop"
version = "1"
dependencies = ["flask>=3,<4", "pytest>=8"]
[tool.setuptools]
py-modules = ["shop"]
ext-modules = [{name = "prices", sources = ["prices.c"]}]
END
cat > prices.c <<'END'
#include <Python.h>
static PyObject *twice(PyObject *self, PyObject *number) { return PyNumber_Add(number, number); }
static PyMethodDef methods[] = {{"twice", twice, METH_O}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "prices", NULL, -1, methods};
PyMODINIT_FUNC PyInit_prices(void) { return PyModule_Create(&module); }
END
cat > shop.py <<'END'
import flask, prices
app = flask.Flask(__name__)
app.get("/<int:number>")(lambda number: {"price": prices.twice(number)})
END
cat > test_shop.py <<'END'
import getpass, json, multiprocessing, pathlib, sqlite3, threading, urllib.request, zoneinfo
import prices, shop, werkzeug.serving

def test_over_http():
    server = werkzeug.serving.make_server("localhost", 0, shop.app)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    assert json.load(urllib.request.urlopen(f"http://localhost:{server.port}/21")) == {"price": 42}

def test_in_a_pool():
    with multiprocessing.Pool(2) as pool:
        assert pool.map(prices.twice, [1, 2]) == [2, 4]

def test_two_connections_share_a_write_ahead_log():
    writer, reader = sqlite3.connect("shop.db"), sqlite3.connect("shop.db")
    writer.executescript("pragma journal_mode=wal; create table prices as select 42")
    assert reader.execute("select * from prices").fetchall() == [(42,)]

def test_the_surroundings(tmp_path):
    (tmp_path / "é").write_text("é")
    assert getpass.getuser() and pathlib.Path.home().is_dir() and zoneinfo.ZoneInfo("Europe/Paris")
END
python3 -m venv .venv
. .venv/bin/activate
quietly pip install --no-compile --editable .
pytest -q | sed 's/ in [0-9.]*s.*//'
