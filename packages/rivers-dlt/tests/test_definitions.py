import time

import dlt
import pytest
import rivers as rs
from rivers.integrations.dlt import DltSourceAssets, output_def

from runs import Repo
from warehouse import Shop, growing, plain, rows, source, upto


def test_default_outputs():
    shop = source(
        plain("b", list, table_name="Bees"),
        plain("a", list, table_name=lambda row: row["kind"]),
        plain("off", list, selected=False),
    )
    defined = DltSourceAssets(shop)
    assert defined.source is shop
    assert {name: r.name for name, r in defined.resources.items()} == {"shop_b": "b", "shop_a": "a"}
    assert [(d.name, d.kinds, d.metadata) for d in defined.output_defs] == [
        ("shop_b", ["dlt"], {"dlt/resource": "b", "dlt/table": "Bees"}),
        ("shop_a", ["dlt"], {"dlt/resource": "a", "dlt/table": "a"}),
    ]


def test_custom_outputs_load_under_their_names(duck):
    defined = DltSourceAssets(Shop()(), lambda r: output_def(r, name=r.name.upper(), group="raw"))

    @defined.assets()
    def asset(context: rs.AssetExecutionContext):
        yield from defined.load(context, duck.pipeline())

    assert defined.output_defs[0].group == "raw"
    assert Repo(asset).run("B").ok().each("dlt/rows_loaded") == {"B": 10}
    assert duck.tables() == {"b", "b__tags"}
    assert duck.ids("b") == upto(10)
    assert list(defined.source.selected_resources) == ["a", "b"]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (
            lambda: (dlt.source(lambda: Shop()().a, name="uncalled"),),
            TypeError,
            "Call the @dlt.source",
        ),
        (lambda: (Shop()().with_resources(),), ValueError, "no selected resources"),
        (lambda: (Shop()(), lambda r: rs.AssetDef()), ValueError, "'a' has no name"),
        (lambda: (Shop()(), lambda r: output_def(r, name="x")), ValueError, "'a' and 'b' both"),
    ],
)
def test_bad_definitions(arguments, error, message):
    with pytest.raises(error, match=message):
        DltSourceAssets(*arguments())


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"pipeline": "shop"}, TypeError, "dlt pipeline"),
        ({"source": Shop()}, TypeError, "dlt source"),
        ({"source": source(plain("b", list))}, ValueError, "no resource 'a' for output 'shop_a'"),
        ({"on_pending": "drop"}, ValueError, '"recover" or "abort"'),
    ],
)
def test_bad_loads(duck, changes, error, message):
    context = rs.AssetExecutionContext("shop", output_selection=["shop_a"])
    with pytest.raises(error, match=message):
        list(DltSourceAssets(Shop()()).load(context, **{"pipeline": duck.pipeline()} | changes))


def test_defining_a_thousand_resources_is_quick():
    built = source(*(growing(f"r{n}", lambda: rows(1)) for n in range(1000)))
    began = time.process_time()
    assert len(DltSourceAssets(built).assets()(lambda: None).output_defs) == 1000
    assert time.process_time() - began < 1
