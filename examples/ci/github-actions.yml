# Save as .github/workflows/performance.yml. requirements-test.txt must install pytest-armprof.
name: Performance
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  merge_group: # Without it, a merge queue would wait for this check for ever.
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
          lfs: true
          submodules: recursive
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install -e . -r requirements-test.txt

      - name: Gate the change against its base
        if: github.event_name == 'pull_request' || github.event_name == 'merge_group'
        env:
          # A pull request's checkout is a merge whose first parent is the base branch.
          BASE: ${{ github.event.merge_group.base_sha || 'HEAD^1' }}
          PYTEST_ADDOPTS: ${{ contains(github.event.pull_request.labels.*.name, 'slower-on-purpose') && '--armprof-accept=*' || '' }}
        run: pytest --armprof-only --armprof-against="$BASE" --armprof-install --armprof-html=armprof.html

      - name: Gate main against the stored baselines
        if: github.event_name == 'push'
        run: pytest --armprof-only --armprof-install --armprof-html=armprof.html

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
