# Add to .pre-commit-config.yaml. It uses the labelclean on your PATH, and your own cache.
repos:
  - repo: local
    hooks:
      - id: labelclean
        name: Check labels
        entry: labelclean check data/ --baseline labelclean-baseline.txt --quiet
        language: system
        files: ^(data/|labelclean-baseline\.txt$|labelclean\.toml$|decisions\.csv$)
        pass_filenames: false
