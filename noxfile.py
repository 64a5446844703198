"""Checks. `nox` runs the default selection, and `nox --list` shows the whole matrix."""

import os

import nox

PACKAGES = ["rivers-dlt", "rivers-sling"]
DLT_VERSIONS = ["1.28", "1.29", "1.30", "1.31"]
PYTHONS = nox.project.python_versions(nox.project.load_toml("packages/rivers-dlt/pyproject.toml"))

nox.needs_version = ">=2025.10.14"
nox.options.default_venv_backend = "uv"
nox.options.download_python = "never"
nox.options.error_on_missing_interpreters = False
nox.options.sessions = [
    "lint",
    "types",
    "oldest_dlt",
    f"dlt({DLT_VERSIONS[-1]})",
    "sling",
    "together",
]


def install(session, *arguments):
    # Many tests start processes, which would each compile their imports.
    session.install("--compile-bytecode", *arguments)


def path(package):
    return f"./packages/{package}" + ("[binary]" if package == "rivers-sling" else "")


def group(package):
    return f"--group=packages/{package}/pyproject.toml:test"


def pytest(session, folder, *options):
    # One more than the cores, since many tests wait.
    parallel = [f"--numprocesses={min((os.cpu_count() or 1) + 1, 4)}", "--dist=worksteal"]
    with session.chdir(folder):
        session.run("pytest", "--quiet", *parallel, *options, *session.posargs)


def check_package(session, package, *requirements, options=()):
    """In an environment that holds only this package."""
    install(session, f"--reinstall-package={package}", path(package), group(package), *requirements)
    pytest(session, f"packages/{package}", *options)


@nox.session
def lint(session):
    session.install("ruff", "import-linter")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    sources = os.pathsep.join(f"packages/{package}/src" for package in PACKAGES)
    session.run("lint-imports", "--no-cache", env={"PYTHONPATH": sources})


@nox.session
def types(session):
    session.install(*map(path, PACKAGES), "mypy", "types-PyYAML", "types-psycopg2", "types-PyMySQL")
    session.run("mypy")


@nox.session
@nox.parametrize("version", DLT_VERSIONS, ids=DLT_VERSIONS)
def dlt(session, version):
    """rivers-dlt against one dlt version."""
    check_package(session, "rivers-dlt", f"dlt=={version}.*")


@nox.session
def oldest_dlt(session):
    """The tests that depend most on dlt's version, against the oldest."""
    options = ["-k", "quick or other_destinations or back_and_forth or (same_rows and append)"]
    check_package(session, "rivers-dlt", f"dlt=={DLT_VERSIONS[0]}.*", options=options)


@nox.session
@nox.parametrize("package", PACKAGES, ids=PACKAGES)
def quick(session, package):
    """The tier that takes under two minutes."""
    check_package(session, package, options=["-m", "quick"])


@nox.session
@nox.parametrize("package", PACKAGES, ids=PACKAGES)
def soak(session, package):
    """Random faults, for a long time. SOAK_SEED picks other ones."""
    check_package(session, package, options=["-m", "long", "-rP", "--show-capture=stdout"])


@nox.session
def sling(session):
    """rivers-sling against sling 1.4.11, or against SLING_BINARY."""
    check_package(session, "rivers-sling")


@nox.session
def together(session):
    """What spans both packages: installing them, the examples and the docs."""
    install(session, *map(path, PACKAGES), "--group=test")
    pytest(session, ".")


@nox.session(python=PYTHONS)
@nox.parametrize("package", PACKAGES, ids=PACKAGES)
def newest(session, package):
    """The newest dependencies that the package allows, on each Python that is present."""
    check_package(session, package)


@nox.session
@nox.parametrize("package", PACKAGES, ids=PACKAGES)
def lowest(session, package):
    """The oldest direct dependencies that the package allows."""
    declared = f"--requirements=packages/{package}/pyproject.toml"
    check_package(session, package, declared, "--resolution=lowest-direct")


@nox.session
def next_rivers(session):
    """Whether the plugins still register on the newest rivers, past our upper bound."""
    session.install(*map(path, PACKAGES), "--group=test")
    session.install("--upgrade-package=rivers", "--no-deps", "--no-sources", "rivers")
    session.run("pytest", "--quiet", "tests/test_registration.py")


@nox.session
def benchmarks(session):
    """Needs an idle machine. See docs/benchmarks.md."""
    session.install("psycopg2-binary", "pymysql", "uv", "sling-linux-amd64==1.4.11")
    session.install(group("rivers-sling"))
    environments = f"--environments={session.create_tmp()}"
    session.run("python", "benchmarks/run.py", environments, *session.posargs)
