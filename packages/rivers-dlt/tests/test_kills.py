"""A load has either happened or left nothing, whenever its process dies."""

import pytest

import jobs
from postgres import wait_for
from runs import finish, spawn
from warehouse import Shop, assert_exact

KILLS = {
    "extract": ("dlt.extract.extractors:Extractor.write_items", True),
    "before-the-rows-are-held": ("rivers_dlt._run.held:Batch.save", False),
    "normalize": ("dlt.common.storages:LoadStorage.commit_new_load_package", False),
    "between-jobs": ("rivers_dlt._run.commit:Commit._run_job", True),
    "before-commit": ("rivers_dlt._run.held:Batch.save", True, 1),
    "after-commit": ("rivers_dlt._run.commit:Commit.run", True),
    "clean-up": ("rivers_dlt._run.held:shutil.rmtree", False, 1),
}


def kill(house, kind, count, moment):
    call = f"load_until_killed(jobs.{house!r}, {kind!r}, {count}, *{KILLS[moment]})"
    finish(spawn("jobs", call), -9)


@pytest.mark.parametrize(
    ("kind", "moment"),
    [("append", moment) for moment in KILLS]
    + [("queue", moment) for moment in list(KILLS)[2:]]
    + [(kind, "between-jobs") for kind in ("merge", "replace", "arrow")],
)
def test_kill(post, kind, moment):
    jobs.load(post, kind, 10)
    kill(post, kind, 20, moment)
    count = 30 if kind == "queue" else 20
    outcome = post.repo(jobs.shop(kind, count)).run().ok()
    assert_exact(post, count)
    if kind != "replace" and moment != "clean-up":
        assert outcome.each("dlt/rows_loaded")["shop_a"] == count - 10
    assert not post.held()


@pytest.mark.parametrize(
    ("kind", "moment", "seen"),
    [
        ("append", "before-commit", 10),
        ("merge", "before-commit", 10),
        ("arrow", "after-commit", 20),
    ],
)
def test_kill_and_an_empty_disk(house, kind, moment, seen):
    before = house.repo(jobs.shop(kind, 10)).run().ok().versions
    kill(house, kind, 20, moment)
    assert_exact(house, seen)
    house.lose_disk()
    after = house.repo(jobs.shop(kind, 20)).run().ok().versions
    assert_exact(house, 20)
    assert all(after[name] != before[name] for name in before)


def test_the_very_first_load_is_killed(house):
    kill(house, "append", 10, "between-jobs")
    jobs.load(house, "append", 20)
    assert_exact(house, 20)


@pytest.mark.parametrize("kind", ["append", "merge", "replace"])
def test_a_reader_during_a_load_sees_the_old_rows(served, kind):
    house, _ = served
    jobs.load(house, kind, 10)
    looks = []
    with jobs.after_each_job(lambda _: looks.append(assert_exact(house, 10))):
        jobs.load(house, kind, 20)
    assert len(looks) >= 4
    assert_exact(house, 20)


def stall_once(post, *, in_commit):
    post.query(f"""
        create sequence calls;
        create function stall() returns trigger language plpgsql as $$ begin
            if nextval('public.calls') = 1 then perform pg_sleep(3); end if; return null; end $$;
        create constraint trigger stall after insert on raw.a
            {"initially deferred" if in_commit else ""} for each row execute function stall()
    """)


@pytest.mark.parametrize(
    ("kind", "in_commit"), [("append", True), ("arrow", False), ("queue", True), ("queue", False)]
)
def test_kill_while_the_server_is_still_writing(pg, post, kind, in_commit):
    jobs.load(post, kind, 10)
    stall_once(post, in_commit=in_commit)
    process = spawn("jobs", f"load(jobs.{post!r}, {kind!r}, 20)")
    wait_for(lambda: pg.waiting("PgSleep"))
    process.kill()
    finish(process, -9)
    if kind != "queue":
        post.lose_disk()
    outcome = post.repo(jobs.shop(kind, 30)).run().ok()
    assert "Waiting for another run that uses dataset raw" in outcome.log
    assert_exact(post, 30)


def test_the_answer_to_a_commit_is_lost(duck):
    def lost(original, *args):
        original(*args)
        raise ConnectionResetError

    with jobs.patch("rivers_dlt._run.commit:Commit.run", lost):
        outcome = duck.repo(jobs.shop("queue", 10)).run().ok()
    assert outcome.each("dlt/rows_loaded") == {"shop_a": 10, "shop_b": 10}
    assert_exact(duck, 10)


def test_a_connection_is_cut_between_two_jobs(served):
    house, database = served
    cuts = [database.cut_connections]
    with jobs.after_each_job(lambda _: cuts and cuts.pop()()):
        house.repo(Shop()).run().ok()
    assert_exact(house, 10)


def test_a_killed_run_returns_after_another_machine_has_loaded(post):
    jobs.load(post, "queue", 10)
    kill(post, "queue", 20, "before-commit")
    post.elsewhere().repo(Shop(30)).run("shop_b").ok()
    jobs.load(post, "queue", 30)
    assert_exact(post, 30)


@pytest.mark.parametrize("moment", ["before-commit", "after-commit"])
def test_a_kill_after_a_refusal(duck, moment):
    jobs.load(duck, "queue", 10)
    duck.refuse("b")
    kill(duck, "queue", 20, moment)
    duck.mend("b")
    jobs.load(duck, "queue", 30)
    assert_exact(duck, 30)
