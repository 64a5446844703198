"""The plugins as users get them, in environments outside the checkout."""

import re
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

import jedi
import pytest

from project import ROOT, TOOLS, run

UV = [sys.executable, "-m", "uv"]
PIP = [sys.executable, "-m", "pip"]
RIVERS = f"rivers=={version('rivers')}"

IN_WORKERS = """
import importlib, os
import rivers as rs

def probe(tool):
    @rs.Asset(name=tool)
    def asset() -> rs.Materialization:
        module = importlib.import_module(f"rivers.integrations.{tool}")
        owner = getattr(module, f"{tool}_assets").__module__.partition(".")[0]
        with open(tool, "w") as file:
            print(owner, os.getpid() != PARENT, file=file)
        return rs.Materialization()
    return asset

PARENT = os.getpid()
repo = rs.CodeRepository([probe("dlt"), probe("sling")], default_executor=rs.Executor.parallel(2))
repo.resolve(rs.Storage.memory())
repo.materialize()
"""
ORIGIN = "import importlib.util as u; print(u.find_spec('rivers.integrations.{}').origin)"
IS_WHOLE = """
import base64, hashlib, importlib.metadata as m
for file in m.files("rivers"):
    if file.hash:
        digest = base64.urlsafe_b64encode(hashlib.sha256(file.read_binary()).digest())
        assert digest.decode().rstrip("=") == file.hash.value, file
"""


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A git repository of both packages, with their sdists and the wheels built from those."""
    folder = tmp_path_factory.mktemp("sources")
    ignored = shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(ROOT / "packages", folder / "packages", ignore=ignored)
    for command in ["init", "add .", "-c user.name=test -c user.email=test@localhost commit -m ."]:
        run("git", *command.split(), cwd=folder)
    for tool in TOOLS:
        run(*UV, "build", "--out-dir=dist", f"packages/rivers-{tool}", cwd=folder)
    return folder


def requirement(sources, kind, tool):
    folder = f"packages/rivers-{tool}"
    return {
        "wheel": next(sources.glob(f"dist/rivers_{tool}-*.whl")),
        "sdist": next(sources.glob(f"dist/rivers_{tool}-*.tar.gz")),
        "git": f"rivers-{tool} @ git+{sources.as_uri()}#subdirectory={folder}",
        "editable": f"--editable={sources / folder}",
    }[kind]


def environment(*requirements):
    run(*UV, "venv", f"--python={sys.executable}", "env")
    python = Path("env/bin/python").absolute()
    run(*UV, "pip", "install", f"--python={python}", *requirements)
    return python


def names_in(python):
    return set(re.findall(r"^[\w-]+", run(*UV, "pip", "freeze", f"--python={python}"), re.M))


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("kind", ["wheel", "sdist", "git", "editable"])
def test_install_and_remove(sources, installer, kind):
    python = environment(RIVERS, "dlt", "sling", "filelock")
    where = f"--python={python}"
    install = [*PIP, where, "install"] if installer == "pip" else [*UV, "pip", "install", where]
    remove = (
        [*PIP, where, "uninstall", "-y"] if installer == "pip" else [*UV, "pip", "uninstall", where]
    )

    def origins():
        return [Path(run(python, "-c", ORIGIN.format(tool)).strip()).name for tool in TOOLS]

    run(*install, *(requirement(sources, kind, tool) for tool in TOOLS))
    run(python, "-c", IN_WORKERS)
    for tool in TOOLS:
        assert Path(tool).read_text().split() == [f"rivers_{tool}", "True"]
    run(*remove, "rivers-dlt")
    assert origins() == ["dlt.py", "rivers_sling"]
    run(*remove, "rivers-sling")
    assert origins() == ["dlt.py", "sling.py"]
    run(python, "-c", IS_WHOLE)


@pytest.mark.parametrize(("tool", "other"), [TOOLS, TOOLS[::-1]])
def test_one_plugin_brings_nothing_of_the_other(sources, tool, other):
    python = environment(requirement(sources, "wheel", tool))
    assert not {other, f"rivers-{other}"} & names_in(python)
    run(python, "-c", f"from rivers.integrations.{tool} import {tool}_assets")


def test_type_checkers_and_editors_see_our_signatures(sources):
    python = environment(*(requirement(sources, "wheel", tool) for tool in TOOLS))
    code = (
        "from rivers.integrations.dlt import dlt_assets\n"
        "from rivers.integrations.sling import SlingResource\n"
    )
    Path("use.py").write_text(
        f"{code}reveal_type(dlt_assets)\nreveal_type(SlingResource.replicate)"
    )
    mypy = ["-m", "mypy", f"--python-executable={python}", "--follow-untyped-imports", "use.py"]
    revealed = run(sys.executable, *mypy)
    assert "asset_def_fn" in revealed
    assert "describe: bool" in revealed.replace("builtins.", "")
    script = jedi.Script(f"{code}dlt_assets(", environment=jedi.create_environment("env"))
    assert "asset_def_fn" in script.get_signatures()[0].to_string()


def test_the_change_proposed_to_rivers(sources):
    run(*PIP, "download", "--no-deps", "--dest=original", RIVERS)
    run(sys.executable, "-m", "wheel", "unpack", *Path("original").iterdir())
    (rivers,) = Path().glob("rivers-*")
    proposal = (ROOT / "docs/proposal.md").read_text()
    extras = re.findall(r'^(\w+) = \["(rivers-\w+)"\]', proposal, re.M)
    loader = re.search(r"```python\n(# rivers/integrations/__init__.*?)```", proposal, re.S)[1]

    (metadata,) = rivers.glob("*.dist-info/METADATA")
    text = re.sub(r"Requires-Dist: .*extra == '(dlt|sling)'\n", "", metadata.read_text())
    added = "".join(f"Requires-Dist: {name} ; extra == '{extra}'\n" for extra, name in extras)
    metadata.write_text(text.replace("Requires-Dist:", f"{added}Requires-Dist:", 1))
    for tool in TOOLS:
        (rivers / f"rivers/integrations/{tool}.py").unlink()
    with (rivers / "rivers/integrations/__init__.py").open("a") as file:
        file.write(loader)
    run(sys.executable, "-m", "wheel", "pack", rivers)

    (patched,) = Path().glob("rivers-*.whl")
    # Our own wheel, whatever an index may hold under its name.
    Path("pin.txt").write_text(f"rivers-dlt @ {requirement(sources, 'wheel', 'dlt').as_uri()}")
    python = environment("--constraints=pin.txt", f"{patched}[dlt]")
    assert names_in(python) & {"rivers-dlt", "rivers-sling", "sling"} == {"rivers-dlt"}
    # Without our own hooks, so that rivers' loader does the work.
    (site,) = Path("env").glob("lib/*/site-packages")
    (site / "rivers_dlt.pth").unlink()
    shutil.rmtree(site / "rivers/integrations/dlt")
    check = "from rivers.integrations.dlt import dlt_assets as f; print(f.__module__)"
    assert run(python, "-c", check).strip() == "rivers_dlt.assets"
