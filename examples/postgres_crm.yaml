source: SOURCE
target: WAREHOUSE
defaults:
  mode: full-refresh
  object: raw.{stream_schema}_{stream_table}
  meta:
    rivers: {group: crm}
streams:
  crm.*:
  crm.sessions:
    disabled: true
