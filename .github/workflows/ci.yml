name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  sessions:
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.list.outputs.matrix }}
    steps:
      - uses: actions/checkout@v5
      - id: list
        run: |
          matrix=$(pipx run nox --list --json --keywords 'not (benchmarks or next_rivers or soak or quick)' |
            jq -c 'map({session, python: (.python // "3.11")})')
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  nox:
    needs: sessions
    name: ${{ matrix.session }}
    runs-on: ubuntu-latest
    timeout-minutes: 25
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.sessions.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the upgrade tests build an earlier commit
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run --error-on-missing-interpreters --session "$SESSION"
        env:
          SESSION: ${{ matrix.session }}
