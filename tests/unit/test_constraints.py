import runpy
from pathlib import Path

repin = runpy.run_path(str(Path(__file__).parents[2] / "scripts/constraints.py"))["repin"]


def test_pinning_again_keeps_markers_and_other_machines_versions():
    here, elsewhere = 'python_version >= "3"', 'python_version < "3"'
    pins = ["gone==1", f"fig==1; {elsewhere}", f"fig==2; {here}", "Plum_Jam==1"]
    installed = {"Plum_Jam": "2", "fig": "3", "apple": "1", "pip": "1"}
    assert repin(pins, installed) == ["apple==1", f"fig==1; {elsewhere}", f"fig==3; {here}", "Plum_Jam==2"]
