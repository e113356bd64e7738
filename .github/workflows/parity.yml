name: parity

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  gate:
    uses: ./.github/workflows/gate.yml
    with:
      name: gate
      paths: parity/ tests/

  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make lint

  # New cases on the tested versions: a failure here is a fault in a port or in the harness.
  explore:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    uses: ./.github/workflows/gate.yml
    with:
      name: explore
      profile: deep

  # The gate's own cases on the newest releases: a failure here is upstream drift.
  drift:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    uses: ./.github/workflows/gate.yml
    with:
      name: drift
      newest: true
      paths: parity/ tests/
