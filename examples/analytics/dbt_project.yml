name: analytics
profile: analytics
config-version: 2
flags:
  send_anonymous_usage_stats: false
