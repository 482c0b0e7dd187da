# Save as .github/workflows/performance.yml. requirements-test.txt must install pytest-armprof.
# Replace OWNER and REF with the account that hosts pytest-armprof, and a tag or commit of it.
name: Performance
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  merge_group: # Without it, a merge queue would wait for this check for ever.
  push:
    branches: [main]
permissions:
  contents: read
  pull-requests: write
concurrency: # An older run must not overwrite the comment of a newer one.
  group: performance-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true
jobs:
  performance:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          lfs: true
          submodules: recursive
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install -e . -r requirements-test.txt
      - uses: OWNER/pytest-armprof@REF
        with:
          command: pytest --armprof --armprof-only --armprof-install
          # On main, committed baselines catch slowdowns that came in small steps.
          baselines: ${{ github.event_name == 'push' && hashFiles('.armprof/*/*.json') != '' }}
        env:
          PYTEST_ADDOPTS: ${{ contains(github.event.pull_request.labels.*.name, 'slower-on-purpose') && '--armprof-accept=*' || '' }}
