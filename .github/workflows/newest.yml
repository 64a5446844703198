name: Newest rivers, dlt and sling

on:
  schedule:
    - cron: "17 4 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  nox:
    name: ${{ matrix.session }}
    runs-on: ubuntu-latest
    timeout-minutes: 25
    strategy:
      fail-fast: false
      matrix:
        session: ["newest-3.13(rivers-dlt)", "newest-3.13(rivers-sling)", next_rivers]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the upgrade tests build an earlier commit
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Download the newest sling binary
        if: contains(matrix.session, 'sling')
        run: |
          pip install sling
          binary=$(python -c 'from sling.bin import SLING_BIN; print(SLING_BIN)' | tail -n 1)
          echo "SLING_BINARY=$binary" >> "$GITHUB_ENV"
      - run: .ci/run --error-on-missing-interpreters --session "$SESSION"
        env:
          SESSION: ${{ matrix.session }}
