"""Assets that worker processes import, and some that they unpickle."""

import os

import pyarrow as pa
import rivers as rs
from rivers.integrations.sling import sling_assets

from loads import Pair, config
from readers import reader
from runs import Repo

pair = eval(os.environ["TEST_PAIR"], {"Pair": Pair})
loads = sling_assets(config({"app.accounts": {"meta": {"rivers": {"name": "t"}}}}))


@rs.Asset
def imported(t: pa.Table) -> rs.Materialization:
    return rs.Materialization(metadata={"seen": str(len(t))})


def run():
    options = {"resources": {"sling": pair.sling()}, "executor": rs.Executor.parallel(2)}
    outcome = Repo(loads, imported, reader("t", look=len), **options).run().ok()
    assert outcome.each("seen") == {"imported": "3", "read": "3"}
