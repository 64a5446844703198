"""Runs each page's examples, and compares the references with the code."""

import importlib
import inspect
import os
import re
import sys
from pathlib import Path

import duckdb
import pytest

from loads import Pair
from project import ROOT, TOOLS, run

PAGES = [
    page
    for pattern in ("*.md", "docs/*.md", "examples/*.md", "packages/*/*.md")
    for page in ROOT.glob(pattern)
]
SHOP = """
create table orders (id int primary key, updated_at timestamp, cents int);
insert into orders select n, date '2025-01-01' + n * interval '12 hours', 100
from generate_series(0, 5) n;
create table customers as select generate_series(1, 4) id;
create schema crm;
create table crm.accounts as select generate_series(1, 3) id;
create table crm.contacts as select generate_series(1, 5) id;
"""
CRM = {"accounts": 3, "contacts": 5}
# The rows that each page leaves in DuckDB and in Postgres.
ROWS = {
    "README.md": ({"orders": 6}, {"orders": 6, "customers": 4}),
    "docs/dlt.md": ({"orders": 6, "customers": 4, "orders_by_day": 2}, {}),
    "docs/sling.md": ({}, {"customers": 4, "orders": 2, "daily_totals": 1} | CRM),
    "docs/recipes.md": ({"orders": 6, "tickets": 4, "picked": 2, "prices": 1}, {"prices": 1}),
    "docs/several-machines.md": ({}, {}),
    "packages/rivers-dlt/README.md": ({"orders": 2}, {}),
    "packages/rivers-sling/README.md": ({}, {"orders": 6} | CRM),
}


def duckdb_counts():
    with duckdb.connect("warehouse.duckdb") as loaded:
        tables = loaded.sql("select table_name from duckdb_tables() where schema_name = 'raw'")
        names = [name for (name,) in tables.fetchall() if not name.startswith("_dlt")]
        return {name: len(loaded.sql(f"from raw.{name}")) for name in names}


def test_every_page_with_code_is_run():
    with_code = {str(page.relative_to(ROOT)) for page in PAGES if "```python" in page.read_text()}
    assert with_code == {*ROWS, "docs/proposal.md"}  # test_install.py applies the proposal


@pytest.mark.parametrize("page", ROWS)
def test_examples(page, postgres_server):
    text = (ROOT / page).read_text()
    for name, content in re.findall(r'^```\w+ title="(.*?)"\n(.*?)^```', text, re.M | re.S):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)
    Path("page.py").write_text("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)))
    pair = Pair(postgres_server.create(), postgres_server.create())
    pair.source.query(SHOP)
    urls = {"SHOP_URL": pair.source.url, "WAREHOUSE_URL": pair.target.url}
    run(sys.executable, "page.py", env=os.environ | urls)
    assert (duckdb_counts(), pair.counts()) == ROWS[page]


def heading_of(name, value):
    is_data = inspect.isclass(value) and (
        hasattr(value, "__dataclass_fields__") or value.__bases__ != (object,)
    )
    if is_data:
        return name
    parameters = inspect.signature(value).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


@pytest.mark.parametrize("tool", TOOLS)
def test_the_reference_has_every_signature_and_metadata_key(tool):
    module = importlib.import_module(f"rivers_{tool}")
    public = {name: getattr(module, name) for name in module.__all__}
    public |= {
        f"{name}.{method}": value
        for name, owner in public.items()
        for method, value in vars(owner).items()
        if inspect.isfunction(value) and not method.startswith("_")
    }
    text = (ROOT / f"docs/{tool}-reference.md").read_text()
    assert {*re.findall(r"^#+ `(.*)`$", text, re.M)} == {heading_of(*i) for i in public.items()}
    source = "".join(path.read_text() for path in Path(module.__file__).parent.rglob("*.py"))
    assert {*re.findall(rf"`({tool}/\w+)`", text)} == {*re.findall(rf'"({tool}/\w+)"', source)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                heading.lower().replace(" ", "-").replace(",", "") for heading in headings
            ]


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*nox$", (ROOT / "README.md").read_text(), re.M)
    assert command in (ROOT / ".ci/run").read_text()
