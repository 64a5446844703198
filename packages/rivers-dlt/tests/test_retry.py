import time

import pytest
import rivers as rs
from rivers.integrations.dlt import DltSourceAssets

from runs import Repo
from warehouse import Shop, growing, plain, rows, source, upto


class Flaky:
    def __init__(self, failures, error=ConnectionError):
        self.failures, self.error, self.calls = failures, error, []

    def __call__(self):
        self.calls.append(time.monotonic())
        if len(self.calls) <= self.failures:
            raise self.error
        return rows(10)


def test_only_missing_outputs_repeat(duck):
    flaky, steady = Flaky(2), Flaky(0)
    repo = duck.repo(
        lambda: source(plain("a", steady), plain("b", flaky)),
        load={"decompose": True},
        retry=rs.RetryPolicy(2),
    )
    outcome = repo.run().ok()
    assert "Attempt 2 failed" in outcome.log
    assert (len(steady.calls), len(flaky.calls)) == (1, 3)
    assert duck.ids("a") == duck.ids("b") == upto(10)


@pytest.mark.parametrize(
    ("retry_on", "error", "calls"),
    [
        (None, KeyError, 3),
        (None, KeyboardInterrupt, 1),
        ([OSError], ConnectionError, 3),
        ([OSError], KeyError, 1),
        ([rs.FailureReason.ERROR], KeyError, 3),
        (rs.RetryOn.TRANSIENT, KeyError, 1),
        (rs.RetryOn.TRANSIENT, TimeoutError, 3),
    ],
)
def test_retry_on_and_the_budget(duck, retry_on, error, calls):
    flaky = Flaky(9, error)
    repo = duck.repo(lambda: source(plain("a", flaky)), retry=rs.RetryPolicy(2, retry_on=retry_on))
    assert "PipelineStepFailed" in repo.run().error
    assert len(flaky.calls) == calls


@pytest.mark.parametrize(
    ("backoff", "delays"),
    [
        (rs.Backoff.constant(0.1), ["0.1", "0.1", "0.1"]),
        (rs.Backoff.linear(0.1, initial=0.1), ["0.2", "0.3", "0.4"]),
        (rs.Backoff.exponential(0.1, max_delay=0.3), ["0.1", "0.2", "0.3"]),
        (rs.Backoff.fixed([0.2, 0.1]), ["0.2", "0.1", "0.1"]),
    ],
)
def test_backoff(backoff, delays):
    flaky = Flaky(9)

    @DltSourceAssets(Shop()()).assets(retry=rs.RetryPolicy(3, backoff=backoff))
    def asset(context: rs.AssetExecutionContext):
        yield flaky()

    log = Repo(asset).run().log
    assert [part[:3] for part in log.split("retrying in ")[1:]] == delays
    assert flaky.calls[-1] - flaky.calls[0] >= sum(map(float, delays))


@pytest.mark.parametrize("make", [plain, growing])
def test_a_passing_load_error_loads_no_row_twice(post, make):
    data = rows(10)
    repo = post.repo(
        lambda: source(*(make(name, lambda: data) for name in "ab")), retry=rs.RetryPolicy(1)
    )
    repo.run().ok()
    # dlt itself tries a job five times.
    post.query("""
        create sequence calls;
        create function outage() returns trigger language plpgsql as $$ begin
            if nextval('public.calls') <= 5 then raise serialization_failure; end if;
            return null; end $$;
        create trigger outage before insert on raw.b execute function outage()
    """)
    data = rows(20)[10:]
    outcome = repo.run().ok()
    assert "Attempt 1 failed" in outcome.log
    assert outcome.each("dlt/rows_loaded") == {"shop_a": 10, "shop_b": 10}
    assert post.ids("a") == post.ids("b") == upto(20)


def test_a_terminal_error_is_not_retried(post):
    shop = Shop()
    repo = post.repo(shop, retry=rs.RetryPolicy(3))
    repo.run().ok()
    shop.count = 20
    post.refuse("b")
    outcome = repo.run()
    assert "shop_b" in outcome.failed
    assert "retrying" not in outcome.log


def test_each_call_of_load_keeps_its_own_progress(duck):
    flaky = Flaky(1)
    defined = DltSourceAssets(source(plain("a", list)))

    @defined.assets(retry=rs.RetryPolicy(1))
    def asset(context: rs.AssetExecutionContext):
        list(defined.load(context, duck.pipeline(), source(plain("a", lambda: rows(20)[10:]))))
        yield from defined.load(context, duck.pipeline(), source(plain("a", flaky)))

    Repo(asset).run().ok()
    assert duck.ids("a") == upto(20)


def test_a_policy_by_name_is_refused():
    with pytest.raises(ValueError, match=r"retry=rs\.RetryPolicy"):
        DltSourceAssets(Shop()()).assets(retry="standard")
