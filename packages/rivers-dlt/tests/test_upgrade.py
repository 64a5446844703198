"""What plain dlt and rivers-dlt 0.1.0 have stored opens whole."""

import json
import subprocess
import sys
from pathlib import Path

import dlt
import pytest
from dlt.load import Load
from dlt.pipeline.exceptions import PipelineStepFailed

from earlier import TABLES, every_kind
from runs import finish, spawn
from warehouse import Queue, Shop, assert_exact, plain, rows, source

FIRST_RELEASE = "34caefa"


@pytest.fixture(autouse=True)
def _only_where_plain_dlt_loads(request):
    if request.node.name.endswith("[my]") and dlt.__version__.startswith("1.28."):
        pytest.skip("plain dlt 1.28 cannot write its timestamps to MariaDB")


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """The environment of a process that imports that commit's wheel."""
    folder, tests = tmp_path_factory.mktemp("first-release"), Path(__file__).parent

    def run(*command, cwd=folder):
        subprocess.run(command, cwd=cwd, check=True, capture_output=True)

    run("git", "archive", f"--output={folder}/source.tar", FIRST_RELEASE, cwd=tests.parent)
    run("tar", "xf", "source.tar")
    run(sys.executable, "-m", "uv", "build", "--wheel", "--out-dir=dist")
    run(sys.executable, "-m", "zipfile", "--extract", *folder.glob("dist/*.whl"), "site")
    return {"PYTHONPATH": f"{folder}/site:{tests}"}


@pytest.fixture
def earlier(first_release):
    def load(program, house, counts, killed_at=None):
        call = f"load({program!r}, earlier.{house!r}, {counts}, {killed_at!r})"
        finish(spawn("earlier", call, **first_release), -9 if killed_at else 0)

    return load


def assert_goes_on(house, count):
    outcome = house.repo(lambda: every_kind(count, with_queue=False)).run().ok()
    assert_exact(house, count, TABLES)
    assert not house.pipeline().has_pending_data
    house.lose_disk()
    house.repo(lambda: every_kind(count + 10)).run().ok()
    assert_exact(house, count + 10, TABLES)
    return outcome


def test_cursors_and_data_versions_stay(house, earlier):
    earlier("0.1.0", house, [10])
    before = json.loads(Path("versions.json").read_text())
    outcome = assert_goes_on(house, 10)
    assert outcome.each("dlt/rows_loaded")["shop_appended"] == 0
    assert [name for name in before if outcome.versions[name] != before[name]] == ["shop_replaced"]


def test_back_and_forth_with_plain_dlt(house):
    house.pipeline().run(every_kind(10))
    assert_goes_on(house, 10)
    for count, machine in [(30, house), (40, house.elsewhere())]:
        machine.pipeline().run(every_kind(count))
        assert_exact(house, count, TABLES)
    assert_goes_on(house, 40)


@pytest.mark.parametrize(
    ("program", "killed_at"),
    [("0.1.0", table) for table in ("appended__tags", "arrow", "replaced", "the end")]
    + [("plain", table) for table in ("appended", "queue__tags", "merged", "the end")],
)
def test_a_half_loaded_package(post, earlier, program, killed_at):
    earlier(program, post, [10, 20], killed_at)
    assert_goes_on(post, 20)


@pytest.mark.parametrize("name", ["duck", "lite", "my"])
def test_a_half_loaded_package_on_the_other_databases(request, earlier, name):
    house = request.getfixturevalue(name)
    earlier("0.1.0", house, [10, 20], "queue")
    assert_goes_on(house, 20)


def test_a_queue_that_the_first_release_kept(post, earlier):
    earlier("0.1.0", post, [10])
    post.refuse("queue")
    earlier("0.1.0", post, [20])
    assert list(post.repo(lambda: every_kind(20, with_queue=False)).run().failed) == ["shop_queue"]
    post.mend("queue")
    assert_goes_on(post, 20)


def test_its_journal_is_cut_short(post, earlier):
    earlier("0.1.0", post, [10, 20], "queue")
    journal = Path(post.folder, "shop/rivers_journal.json")
    journal.write_bytes(journal.read_bytes()[:100])
    assert f"{journal} is damaged" in post.repo(lambda: every_kind(20)).run().error
    journal.unlink()
    assert_goes_on(post, 20)


def test_plain_dlt_met_a_row_that_can_never_load(post):
    post.pipeline().run(Shop()())
    for table in ("b", "b__tags"):
        post.refuse(table, "id > 10" if table == "b" else "value not between -10 and 10")
    with pytest.raises(PipelineStepFailed):
        post.pipeline().run(Shop(20)())
    post.repo(lambda: source(Shop(20)().a, Shop(10)().b)).run().ok()
    assert_exact(post, 20, "a")
    assert_exact(post, 10, "b")


def test_plain_dlt_loaded_a_second_source_and_not_its_state(duck, monkeypatch):
    duck.pipeline().run(source(plain("first", lambda: rows(1)), name="first"))
    load = Load.load_single_package
    with monkeypatch.context() as patch, pytest.raises(PipelineStepFailed):  # noqa: PT012
        patch.setattr(
            Load, "load_single_package", lambda *a: load(*a) if a[2].name == "shop" else 1 / 0
        )
        duck.pipeline().run(Shop()())
    duck.repo(Shop(20)).run().ok()
    assert_exact(duck, 20)


@pytest.mark.parametrize("normalized", [False, True])
def test_packages_that_plain_dlt_has_not_begun(duck, normalized):
    queue = Queue(rows(10))
    for build, aborted in [(Shop(), True), (lambda: source(plain("q", queue.drain)), False)]:
        pipeline = duck.pipeline()
        pipeline.extract(build())
        if normalized:
            pipeline.normalize()
        outcome = duck.repo(build).run().ok()
        assert ("Aborting" in outcome.log) == aborted
        assert set(outcome.each("dlt/rows_loaded").values()) == {10}
    assert_exact(duck, 10, "abq")
