# Add to .pre-commit-config.yaml. It uses the labelclean on your PATH, and your own cache.
repos:
  - repo: local
    hooks:
      - id: labelclean
        name: Check labels
        entry: labelclean check data/ --baseline labelclean-baseline.txt --quiet
        language: system
        always_run: true # `files` never matches a deleted file, so removals would pass unchecked
        pass_filenames: false
