"""However the package is fetched, it installs whole and works outside the checkout.

The long tests here need pip to reach a package index.
"""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, write_study

PIP = [sys.executable, "-m", "pip", "--quiet"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def call(*command, **options):
    command = list(map(str, command))
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def package_files(root):
    """Every file of the package, by its path in a wheel."""
    return {
        Path(folder, name).relative_to(root / "src").as_posix()
        for folder, _, names in os.walk(root / "src/manymaps", followlinks=True)
        for name in names
        if "__pycache__" not in folder
    }


def clone(folder, symlinks=True):
    call("git", "clone", "--config", f"core.symlinks={symlinks}", ROOT, folder)
    return folder


def borrowing_environment(folder):
    """A new environment, which has the dependencies of this one but not its manymaps."""
    venv.create(folder, symlinks=True)
    own = sysconfig.get_path("purelib", "venv", {"base": folder})
    Path(own, "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"


def install(scripts, *arguments):
    call(*PIP, "--python", scripts / "python", "install", "--ignore-installed", *arguments)


def run_demo(scripts, folder):
    (folder / "analysis.py").write_text("raise SystemExit('imported the wrong analysis')")
    assert "synthetic" in call(scripts / "manymaps", "demo", cwd=folder)
    assert (folder / "demo/manifest.json").exists()


@pytest.mark.long
@pytest.mark.parametrize("source", ["checkout", "clone", "no-symlinks", "sdist", "git-url"])
def test_a_wheel_is_whole_and_runs_the_demo(tmp_path, source):
    origin = whole = ROOT if source == "checkout" else clone(tmp_path / "clone")
    if source == "no-symlinks":
        origin = clone(tmp_path / source, symlinks=False)
        assert (origin / "src/manymaps/sampler").is_file()
    elif source == "sdist":
        call(sys.executable, "-m", "build", "--sdist", "--outdir", tmp_path, whole)
        (origin,) = tmp_path.glob("*.tar.gz")
        with tarfile.open(origin) as sdist:
            top = {name.split("/")[1] for name in sdist.getnames()}
        assert {each.name for each in (whole / "src/manymaps").iterdir() if each.is_symlink()} < top
    elif source == "git-url":
        origin = f"git+{whole.as_uri()}"
    call(*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, origin)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        files = [name for name in archive.namelist() if ".dist-info/" not in name]
    assert sorted(files) == sorted(package_files(whole))

    scripts = borrowing_environment(tmp_path / "venv")
    install(scripts, "--no-deps", wheel)
    assert str(tmp_path) in call(scripts / "python", "-c", "import manymaps; print(manymaps)")
    run_demo(scripts, tmp_path)


@pytest.mark.long
def test_an_editable_install_follows_edits_or_says_why_not(tmp_path):
    scripts, source = borrowing_environment(tmp_path / "venv"), clone(tmp_path / "clone")
    install(scripts, "--no-deps", "--editable", source)
    (source / "sampler/added.py").write_text("print('found')")
    assert call(scripts / "python", "-c", "import manymaps.sampler.added") == "found\n"
    with pytest.raises(AssertionError, match="Install without -e"):
        install(scripts, "--no-deps", "--editable", clone(tmp_path / "plain", symlinks=False))


def lowest_versions():
    """Each requirement, held to its lower bound."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["ben"]
    return ["==".join(re.match(r"([\w-]+)>=([\d.]+)", each).groups()) for each in requirements]


@pytest.mark.long
def test_the_lowest_declared_versions_run_the_commands(study, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    scripts = tmp_path / "venv/bin"
    install(scripts, ROOT, *lowest_versions())
    run_demo(scripts, tmp_path)
    write_study(study, tmp_path / "study.toml")
    nested = {"state": "S", "method": "exact", "base": "enacted", "nest": 2, "steps": 10, "seed": 1}
    write_study(study | {"ensembles": {"senate": nested}}, tmp_path / "nested.toml")
    for command in [
        "--help",
        "check study.toml",
        "run study.toml --out out --tracking-uri sqlite:///runs.db",
        "status out",
        "verify out",
        "diagnose out",
        "compare out --plan enacted",
        "report out",
        "export out plan.gpkg --plan enacted",
        "export out plans.ben --chain 0",
        "import study.toml plans.ben --out out --name imported",
        "nestings nested.toml",
    ]:
        call(scripts / "manymaps", *command.split(), cwd=tmp_path)
    query = "SELECT count(*) AS n FROM assignments WHERE ensemble = 'e' AND step <= 2"
    rows = call(scripts / "manymaps", "query", tmp_path / "out", query, "--format", "json")
    assert json.loads(rows) == [{"n": 2 * 2 * 400}]


def test_coverage_sees_every_module(tmp_path):
    pytest.importorskip("coverage")
    coverage, data = [sys.executable, "-m", "coverage"], f"--data-file={tmp_path / 'data'}"
    (tmp_path / "script.py").write_text(
        f"import sys; sys.path.insert(0, {str(ROOT / 'src')!r}); import manymaps.store.backends.folder"
    )
    call(*coverage, "run", data, tmp_path / "script.py", cwd=ROOT)
    files = json.loads(call(*coverage, "json", data, "-q", "-o", "-", cwd=ROOT))["files"]
    modules = {
        (ROOT / "src" / name).resolve() for name in package_files(ROOT) if name.endswith(".py")
    }
    assert {(ROOT / name).resolve() for name in files} == modules
    assert any(each["executed_lines"] for name, each in files.items() if name.startswith("store"))
