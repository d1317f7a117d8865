"""Which packages a bubblewrap guest has."""

import dataclasses
import importlib.metadata
import os
import shutil

import pytest

from codeact import Bubblewrap, ConfigError, ExecutorError, Pool, Sandbox
from codeact_harness.executors.bubblewrap import packages
from tests.support.wheels import wheel

pytestmark = [pytest.mark.container, pytest.mark.bubblewrap]


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A folder in the package index's place."""
    (folder := tmp_path / "index").mkdir()
    for name in ("pip", "tzdata", "sample"):
        (folder / f"{name}-1.0-py3-none-any.whl").write_bytes(wheel(name))
    monkeypatch.setenv("CODEACT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    return folder


def test_by_default_the_hosts_copies_of_the_images(sandbox):
    box, version = sandbox(Bubblewrap()), importlib.metadata.version("pandas")
    assert box.run("import pandas; pandas.__version__").value == version
    assert f"pandas=={version}" in box.environment.packages
    assert box.exec(["pip", "--version"]).stdout.split()[1] == importlib.metadata.version("pip")


def test_a_step_can_install_its_own_version_of_one(sandbox):
    box = sandbox(Bubblewrap())
    box.put("idna-1.0-py3-none-any.whl", wheel("idna"))
    assert box.exec("pip install --no-index ./*.whl").status == "ok"
    assert box.run("import idna; idna.VALUE").value == 7
    assert sandbox(Bubblewrap()).run("import idna; idna.VALUE").error.type == "AttributeError"


def test_named_ones_are_installed_once_and_are_all_that_it_has(sandbox, index):
    umask = os.umask(0o077)
    try:
        box = sandbox(Bubblewrap(packages=["sample"], preload=["sample"]))
    finally:
        os.umask(umask)
    assert box.environment.packages == ("pip==1.0", "sample==1.0", "tzdata==1.0")
    assert box.run("import sys; sys.modules['sample'].VALUE").value == 7
    assert box.exec(["sample"]).stdout == "ran\n"
    assert box.run("import pandas").error.type == "ModuleNotFoundError"
    (index / "sample-1.0-py3-none-any.whl").unlink()
    assert sandbox(Bubblewrap(packages=["sample"])).run("import sample").status == "ok"


def test_the_cache_may_be_cleared_between_two(sandbox, index, tmp_path):
    sandbox(executor := Bubblewrap(packages=["sample"])).close()
    shutil.rmtree(tmp_path / "cache")
    assert sandbox(executor).exec(["sample"]).stdout == "ran\n"


@pytest.fixture
def second_folder(tmp_path, monkeypatch):
    """Of packages, as `uv run --with` has."""
    (folder := tmp_path / "site-packages").mkdir(mode=0o755)
    (folder / "extra.py").write_text("VALUE = 7")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(packages, "hosts_folders", packages.hosts_folders.__wrapped__)
    for name, needs in ("app", "Requires-Dist: helper\n"), ("helper", ""):
        (info := folder / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n{needs}")
        (info / "RECORD").write_text(f"{name}/__init__.py,,\n{info.name}/METADATA,,\n")
        (folder / name).mkdir()
        (folder / name / "__init__.py").write_text("PASSWORD = 'canary'")
    return folder


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ({}, []),
        ({"host_packages": ["helper"]}, ["helper"]),
        ({"host_packages": ["App"]}, ["app", "helper"]),
        ({"preload": ["app", "extra"]}, ["app", "helper", "extra"]),
        ({"host_packages": "all"}, ["app", "helper", "extra"]),
    ],
    ids=str,
)
def test_the_hosts_other_packages_only_by_name(sandbox, second_folder, options, seen):
    box = sandbox(Bubblewrap(**options))
    code = "import importlib.util, idna; [n for n in names if importlib.util.find_spec(n)]"
    assert box.run(code, {"names": ["app", "helper", "extra"]}).value == seen
    found = box.exec("find /opt /usr/lib/python* /usr/local -path '*/app/__init__.py'").stdout
    assert bool(found) == ("app" in seen)


def test_a_pools_preload_counts_too(second_folder):
    with Pool(Bubblewrap(), 1, preload=["helper"]) as pool, Sandbox(pool) as box:
        assert box.run("import helper").status == "ok" and box.run("import app").error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host_packages": ["pandsa"]}, "not installed.*Did you mean 'pandas'"),
        ({"host_packages": ["codeact-harness"]}, "editable"),
        ({"host_packages": "torch"}, "must be a list"),
        ({"host_packages": ["torch==2"]}, "no version"),
        ({"host_packages": ["torch"], "packages": []}, "Drop it"),
    ],
    ids=str,
)
def test_a_wrong_name(options, message):
    with pytest.raises(ConfigError, match=message):
        Sandbox(Bubblewrap(**options)).start()


@pytest.mark.skipif(os.geteuid() != 0, reason="other users' guests are those users")
def test_packages_that_only_root_can_read_are_refused_or_copied(sandbox, second_folder):
    (second_folder / "extra.py").chmod(0o600)
    with pytest.raises(ExecutorError, match=r"cannot read .*extra\.py\. Run `chmod -R o\+rX"):
        sandbox(Bubblewrap(host_packages="all"))
    assert sandbox(Bubblewrap(preload=["extra"])).run("import extra; extra.VALUE").value == 7


def test_one_with_no_wheel_is_refused(index):
    (index / "unbuilt-1.0.tar.gz").touch()
    with pytest.raises(ExecutorError, match=r"(?s)Each needs a wheel.*No matching distribution"):
        Sandbox(Bubblewrap(packages=["unbuilt"])).start()


@pytest.mark.installs
def test_a_preloaded_library_shows_what_an_imported_one_does(sandbox, executor):
    code = "from IPython.display import HTML, display; import pandas\n"
    code += "display(HTML('<i>a')); print(pandas.DataFrame([range(40)]))"
    preloaded = dataclasses.replace(executor, preload=["IPython.display", "pandas"])
    first, second = (sandbox(on).run(code) for on in (executor, preloaded))
    assert first.artifacts and (second.stdout, second.artifacts) == (first.stdout, first.artifacts)
