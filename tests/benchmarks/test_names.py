"""Finding an environment by name, and installing what it needs."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import mulligan
from mulligan import Task, ToolEnvironment
from mulligan.core.errors import MulliganError
from mulligan.core.files import read_toml
from mulligan.envs.benchmarks.packages import BENCHMARKS, Needs, require
from mulligan.envs.loading import EnvironmentFactory
from mulligan.envs.names import BUILT_IN

PLUGIN = """
from mulligan.envs.warehouse import Warehouse

class Depot(Warehouse):
    pass

def depots(variant):
    return type(variant.title(), (Depot,), {})
"""
POINTS = """[mulligan.environments]
depot = depot_plugin:Depot
depots = depot_plugin : depots [extra]
broken = depot_plugin:Missing
warehouse = depot_plugin:Depot
"""


@pytest.fixture
def depot_benchmark(tmp_path, monkeypatch):
    """A benchmark whose one package is a wheel on disk, which pip installs into a folder on the path."""
    wheel, info = tmp_path / "depot_plugin-1-py3-none-any.whl", "depot_plugin-1.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("depot_plugin.py", PLUGIN)
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: depot-plugin\nVersion: 1\nRequires-Dist: x")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any")
        archive.writestr(f"{info}/entry_points.txt", POINTS)
        archive.writestr(f"{info}/RECORD", "")
    (tmp_path / "needs.toml").write_text(f"modules = ['depot_plugin']\nwithout_dependencies = ['{wheel}']")
    monkeypatch.setitem(BENCHMARKS, "depot", tmp_path / "needs.toml")
    monkeypatch.setenv("PIP_TARGET", str(tmp_path / "site"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.syspath_prepend(tmp_path / "site")
    yield wheel
    sys.modules.pop("depot_plugin", None)


def test_an_installed_package_registers_environments(depot_benchmark):
    assert str(mulligan.install("depot")) == "Installed depot."
    assert EnvironmentFactory("depot").name == "Depot"
    assert EnvironmentFactory("depots:north").name == "North"
    assert EnvironmentFactory("warehouse").name == "Warehouse"
    with pytest.raises(MulliganError, match="loading broken failed"):
        EnvironmentFactory("broken")
    with pytest.raises(MulliganError, match="depot has no variants"):
        EnvironmentFactory("depot:north")
    with pytest.raises(MulliganError, match=r"unknown environment 'depo'; use warehouse, .*depot, "):
        EnvironmentFactory("depo")


def test_a_failed_install_says_so(depot_benchmark):
    depot_benchmark.unlink()
    with pytest.raises(MulliganError, match="pip could not install depot's packages"):
        mulligan.install("depot")


def test_a_missing_package_gives_the_command_even_beside_a_folder_of_its_name(depot_benchmark, monkeypatch):
    monkeypatch.setitem(BUILT_IN, "depot", "depot_plugin:depots")
    (depot_benchmark.parent / "site" / "depot_plugin").mkdir(parents=True)
    with pytest.raises(MulliganError, match=r"^depot is not installed; run `mulligan install depot`$"):
        EnvironmentFactory("depot:north")


def test_a_missing_program_gives_its_advice(tmp_path, monkeypatch):
    (tmp_path / "needs.toml").write_text("modules = []\nprograms.no-such-program = 'build it'")
    monkeypatch.setitem(BENCHMARKS, "depot", tmp_path / "needs.toml")
    with pytest.raises(MulliganError, match="depot needs no-such-program; build it"):
        require("depot")


def test_a_python_without_pip_gets_the_uv_commands(tmp_path):
    libraries = Path(pytest.__file__).parents[1]
    for entry in libraries.iterdir():
        if entry.name != "pip":
            (tmp_path / entry.name).symlink_to(entry)
    path = os.pathsep.join(map(str, [Path(mulligan.__file__).parents[1], tmp_path]))
    command = [sys.executable, "-S", "-m", "mulligan", "install", "bfcl"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 2
    assert "this Python has no pip; run `uv pip install" in done.stderr
    assert "--no-deps bfcl-eval==" in done.stderr


@pytest.mark.parametrize("names", [(), ("bfcl", "webshop")])
def test_install_names_the_benchmarks(names):
    with pytest.raises(MulliganError, match=r"name one or more of .*bfcl.*textcraft"):
        mulligan.install(*names)


@pytest.mark.parametrize("name", BENCHMARKS)
def test_every_benchmark_is_built_in_and_can_be_installed(name):
    needs = read_toml(BENCHMARKS[name], Needs)
    assert name in BUILT_IN
    assert bool(needs.modules) == bool(needs.pip_arguments())


def test_a_group_falls_in_one_split():
    class Retold(ToolEnvironment):
        @classmethod
        def tasks(cls, split):
            groups = [0] if split == "test" else range(40)
            return [Task(id=g, prompt=f"{split} {g} {n}", group=g) for g in groups for n in range(4)]

        def verify(self, answer):
            return True

    factory = EnvironmentFactory(Retold)
    train, dev, test = ({task.group for task in factory.tasks(split, 0.3)} for split in ("train", "dev", "test"))
    assert dev and test == {"0"}
    assert len(train) + len(dev) + len(test) == len(train | dev | test) == 40
    assert Task(id="a", prompt="p", group="g").fingerprint == Task(id="a", prompt="p").fingerprint
