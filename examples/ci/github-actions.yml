# Save as .github/workflows/performance.yml. requirements-test.txt must install pytest-armprof.
name: Performance
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  performance:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The old code comes from the history.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install -e . -r requirements-test.txt

      - name: Gate the pull request against its base
        if: github.event_name == 'pull_request'
        env:
          PYTEST_ADDOPTS: ${{ contains(github.event.pull_request.labels.*.name, 'slower-on-purpose') && '--armprof-accept=*' || '' }}
        # The checkout is a merge whose first parent is the base branch.
        run: pytest --armprof-only --armprof-against=HEAD^1 --armprof-html=armprof.html

      - name: Gate main against the stored baselines
        if: github.event_name == 'push'
        run: pytest --armprof-only --armprof-html=armprof.html

      - name: Record new baselines, to download and commit
        if: github.event_name == 'workflow_dispatch'
        run: armprof update

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: armprof
          include-hidden-files: true
          path: |
            armprof.html
            .armprof
            !.armprof/.cache
