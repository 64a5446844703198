"""A made-up shop for the examples: 40 orders a day, as pages, over HTTP, and as CSV files.

Run it to serve GET /orders?since=&until=&page= and GET /products on loopback.
"""

import csv
import json
import os
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

PORT = int(os.environ.get("SHOP_PORT", "8765"))
OPENING = datetime(2025, 1, 1, tzinfo=UTC)
ORDERS_PER_DAY, PAGE_SIZE = 40, 25
PRODUCTS = [
    {"sku": "TEA", "name": "Green tea", "cents": 450},
    {"sku": "POT", "name": "Teapot", "cents": 2900},
    {"sku": "CUP", "name": "Cup", "cents": 800},
]


def order(number):
    items = [{"sku": p["sku"], "cents": p["cents"]} for p in PRODUCTS[: 1 + number % 3]]
    return {
        "id": number + 1,
        "placed_at": (OPENING + timedelta(days=1) * number / ORDERS_PER_DAY).isoformat(),
        "ship_to": {"country": ["DE", "JP", "BR", "US"][number % 4]},
        "items": items,
    }


def orders_page(days_open, since, until="9999", page=1):
    everything = map(order, range(days_open * ORDERS_PER_DAY))
    found = [row for row in everything if since <= row["placed_at"] < until]
    return found[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]


def export_refunds(folder, day):
    """Every tenth order of the day is refunded."""
    first = (day - 1) * ORDERS_PER_DAY
    with open(folder / f"refunds-{day:03}.csv", "w", newline="") as file:
        rows = [(n + 1, 450) for n in range(first, first + ORDERS_PER_DAY, 10)]
        csv.writer(file).writerows([("order_id", "cents"), *rows])


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        rows = PRODUCTS
        if url.path == "/orders":
            days = (datetime.now(UTC) - OPENING).days
            rows = orders_page(days, query["since"], query.get("until", "9999"), int(query["page"]))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"data": rows}).encode())


if __name__ == "__main__":
    print(f"Serving the shop on http://127.0.0.1:{PORT}", flush=True)
    ThreadingHTTPServer(("127.0.0.1", PORT), Api).serve_forever()
