source: SOURCE
target: WAREHOUSE
defaults:
  # Each run loads the rows whose update_key lies in its partition.
  mode: incremental
  primary_key: [id]
  update_key: happened_at
  object: raw.{stream_table}
  meta:
    rivers: {group: tracking}
streams:
  tracking.page_views:
  tracking.clicks:
