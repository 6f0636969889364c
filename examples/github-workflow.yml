# Save as .github/workflows/labels.yml. It expects the dataset in data/, labelclean's source in
# tools/labelclean (a submodule, say), and a committed baseline:
#   labelclean check data/ --update-baseline
# Name any decisions in labelclean.toml, so that every run has them: decisions = ["decisions.csv"]
name: Labels
on:
  pull_request:
  push:
    branches: [main] # pull requests start from the cache that main leaves

jobs:
  check:
    runs-on: ubuntu-latest
    permissions:
      actions: read # upload-sarif needs it in a private repository
      contents: read
      security-events: write
    env:
      LABELCLEAN_CACHE_DIR: .cache/labelclean
      HF_HOME: .cache/huggingface
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
          submodules: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.14"
          cache: pip
      - run: |
          pip install --no-compile -r tools/labelclean/requirements-cpu.txt
          pip install --no-deps ./tools/labelclean
      # A cache is never updated, so each run saves its own and restores the latest.
      - uses: actions/cache/restore@v4
        with:
          path: .cache
          key: labelclean-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: labelclean-
      - run: labelclean check data/ --baseline labelclean-baseline.txt
      - if: ${{ !cancelled() }} # a failed gate keeps its embeddings too
        uses: actions/cache/save@v4
        with:
          path: .cache
          key: labelclean-${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() && hashFiles('labelclean-out/check/summary.md') }}
        run: cat labelclean-out/check/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() && hashFiles('labelclean-out/check/check.sarif') }}
        uses: github/codeql-action/upload-sarif@v4 # needs code scanning to be enabled
        with:
          sarif_file: labelclean-out/check/check.sarif
          category: labelclean
      - if: ${{ failure() }} # the report holds some of the images
        uses: actions/upload-artifact@v4
        with:
          name: label-report
          path: labelclean-out/check/report.html
