"""Rows that did not commit wait on disk, and block only their own resources."""

from pathlib import Path

import pytest

from warehouse import Queue, Shop, Warehouse, assert_exact, growing, plain, rows, source, upto

KEYED = {"write_disposition": "merge", "primary_key": "id"}


class Stuck:
    """Table `b` comes from a queue, and its rows 11 to 20 are held."""

    def __init__(self, house, make_repo, **hints):
        self.queue, self.shop, self.hints = Queue(rows(10)), Shop(), hints
        self.repo = make_repo(self.build)
        self.repo.run().ok()
        house.refuse("b")
        self.grow(20)
        assert "PipelineStepFailed" in self.repo.run().failed["shop_b"]

    def build(self):
        return source(self.shop().a, plain("b", self.queue.drain, **self.hints))

    def grow(self, count):
        self.queue += rows(count)[self.shop.count :]
        self.shop.count = count


@pytest.mark.parametrize("hints", [{}, KEYED], ids=["append", "merge"])
def test_a_queue_is_refused_twice_and_then_accepted(house, hints):
    stuck = Stuck(house, house.repo, **hints)
    stuck.grow(30)
    failed = stuck.repo.run()
    assert list(failed.failed) == ["shop_b"]
    assert "PendingPackageError" in failed.error
    assert 'on_pending="abort"' in failed.error
    assert "discard_pending" not in failed.error
    assert_exact(house, 30, "a")
    house.mend("b")
    stuck.grow(40)
    assert stuck.repo.run().ok().each("dlt/rows_loaded") == {"shop_a": 10, "shop_b": 30}
    assert_exact(house, 40)
    assert not house.held()


def test_a_run_of_another_source_finishes_them(duck):
    stuck = Stuck(duck, duck.repo)
    other = duck.repo(lambda: source(growing("c", lambda: rows(20)), name="other"))
    assert other.run().ok().each("dlt/rows_loaded") == {"other_c": 20}
    duck.mend("b")
    other.run().ok()
    assert_exact(duck, 20, "abc")
    assert stuck.repo.run().ok().each("dlt/rows_loaded") == {"shop_a": 0, "shop_b": 0}
    assert_exact(duck, 20, "abc")


def test_a_queue_survives_a_failure_before_its_dataset_exists(post):
    queue = Queue(rows(10))
    repo = post.repo(lambda: source(plain("a", queue.drain)))
    post.query("""
        create function deny() returns event_trigger language plpgsql
            as $$ begin raise 'no'; end $$;
        create event trigger deny on ddl_command_end when tag in ('CREATE SCHEMA')
            execute function deny()
    """)
    assert repo.run().failed
    post.query("drop event trigger deny")
    assert repo.run().ok().each("dlt/rows_loaded") == {"shop_a": 10}
    assert_exact(post, 10, "a")


def test_later_rows_of_a_key_win_over_earlier_ones(duck):
    queue = Queue([{"id": 1, "v": 0}])
    repo = duck.repo(lambda: source(plain("b", queue.drain, **KEYED)))
    repo.run().ok()
    duck.refuse("b")
    for version in (1, 2, 3):
        queue += [{"id": 1, "v": version}, {"id": 10 + version, "v": version}]
        assert repo.run().failed
    duck.mend("b")
    repo.run().ok()
    assert duck.query("select id, v from raw.b order by 1") == [(1, 3), (11, 1), (12, 2), (13, 3)]


def test_held_rows_of_a_cursor_spare_the_source_a_second_read(duck):
    data = rows(10)
    repo = duck.repo(lambda: source(growing("b", lambda: data)))
    repo.run().ok()
    duck.refuse("b")
    data = rows(20)
    assert repo.run().failed
    duck.mend("b")
    data = []
    repo.run().ok()
    assert_exact(duck, 20, "b")


def test_on_pending_abort(duck):
    load = {"on_pending": "recover"}
    stuck = Stuck(duck, lambda build: duck.repo(build, load=load))
    load["on_pending"] = "abort"
    stuck.repo.run("shop_a").ok()
    assert duck.held()
    stuck.repo.run().ok()
    assert (duck.ids("a"), duck.ids("b"), duck.held()) == (upto(20), upto(10), [])


@pytest.mark.parametrize(
    ("action", "ids"),
    [("discard_pending", [*upto(10), 21]), ("full_refresh", [21]), ("drop", [21])],
)
def test_actions_while_rows_are_held(house, action, ids):
    stuck = Stuck(house, house.with_actions)
    error = stuck.repo.run().error
    assert "discard_pending" in error
    assert "on_pending" not in error
    stuck.repo.act(action, "shop_a").ok()
    assert house.held()
    stuck.repo.act(action, "shop_b").ok()
    assert not house.held()
    if "b" in house.tables():
        house.mend("b")
    stuck.grow(21)
    stuck.repo.run().ok()
    assert (house.ids("a"), house.ids("b")) == (upto(21), ids)


def test_discarding_asks_before_it_takes_the_rows_of_another_output(duck):
    one, other = Queue(rows(1)), Queue()

    def build():
        return source(
            plain("a", one.drain, table_name="t"), plain("b", other.drain, table_name="t")
        )

    repo = duck.with_actions(build)
    repo.run().ok()
    duck.refuse("t")
    one[:], other[:] = [{"id": 11}], [{"id": 2}]
    assert repo.run().failed
    assert "set include_tied" in repo.act("discard_pending", "shop_a").error
    duck.mend("t")
    repo.run().ok()
    assert duck.ids("t") == [1, 2, 11]


def test_dev_and_prod_on_one_machine(postgres_server, tmp_path):
    dev, prod = (Warehouse(postgres_server.create().url, str(tmp_path / "work")) for _ in range(2))
    stuck = Stuck(prod, prod.repo)
    outcome = dev.repo(lambda: source(Shop(7)().a, plain("b", lambda: rows(7)))).run().ok()
    assert "holds rows for another database" in outcome.log
    assert_exact(dev, 7)
    prod.mend("b")
    stuck.repo.run().ok()
    assert_exact(prod, 20)
    assert_exact(dev, 7)


def cut_short(path):
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    return whole


@pytest.mark.parametrize("pattern", ["manifest.json", "schema.json", "jobs/*"])
def test_a_file_is_cut_short(duck, pattern):
    stuck = Stuck(duck, duck.with_actions)
    duck.mend("b")
    (path,) = duck.held()[0].glob(pattern)
    whole = cut_short(path)
    error = stuck.repo.run().error
    assert f"{path} is damaged" in error
    assert "discard_pending" in error
    path.write_bytes(whole)
    stuck.repo.run().ok()
    assert_exact(duck, 20)

    duck.query("delete from raw.b where id > 10")
    duck.refuse("b")
    stuck.grow(30)
    stuck.repo.run()
    cut_short(*duck.held()[0].glob(pattern))
    stuck.repo.act("discard_pending", "shop_b").ok()
    stuck.repo.run().ok()


@pytest.mark.parametrize("pattern", ["manifest.json", "schema.json", "jobs/*"])
def test_a_file_of_rows_that_can_be_read_again_is_cut_short(duck, pattern):
    shop = Shop()
    repo = duck.repo(shop)
    repo.run().ok()
    duck.refuse("b")
    shop.count = 20
    assert repo.run().failed
    duck.mend("b")
    cut_short(*duck.held()[0].glob(pattern))
    repo.run().ok()
    assert_exact(duck, 20)


def test_rows_that_a_newer_release_holds_are_left_alone(duck):
    stuck = Stuck(duck, duck.repo)
    manifest = duck.held()[0] / "manifest.json"
    manifest.write_text('{"format": 2}')
    assert "newer rivers-dlt" in stuck.repo.run().error
    assert manifest.exists()


@pytest.mark.timeout(600)
@pytest.mark.parametrize("runs", [20, pytest.param(200, marks=pytest.mark.long)])
def test_the_working_directory_stays_bounded(lite, runs):
    def build():
        merged = plain("c", lambda: rows(count), **KEYED)
        return source(Shop(count)().a, Shop(count, write_disposition="replace")().b, merged)

    count, sizes = 1, []
    repo = lite.repo(build)
    repo.run().ok()
    for count in range(2, runs + 2):
        is_refused = count % 10 >= 5
        for table in "abc":
            lite.mend(table)
            if is_refused:
                lite.refuse(table, "id > 0")
        assert len(repo.run("shop_a", f"shop_{'bc'[count % 2]}").failed) == 2 * is_refused
        sizes.append(len(list(Path(lite.folder).rglob("*"))))
    assert max(sizes[10:]) <= max(sizes[:10]) < 60
    assert_exact(lite, runs + 1, "ac")
