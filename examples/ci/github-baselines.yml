# Save as .github/workflows/baselines.yml. Start it by hand, and commit its artifact as .armprof.
name: Record baselines
on: workflow_dispatch
permissions:
  contents: read
jobs:
  record:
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
      - run: armprof update
      - uses: actions/upload-artifact@v6
        with:
          name: baselines
          include-hidden-files: true
          path: |
            .armprof
            !.armprof/.cache
