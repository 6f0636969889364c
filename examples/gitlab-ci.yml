# Add to .gitlab-ci.yml. It expects the dataset in data/, labelclean's source in tools/labelclean
# (a submodule, say), and a committed baseline:
#   labelclean check data/ --update-baseline
# Name any decisions in labelclean.toml, so that every run has them: decisions = ["decisions.csv"]
labels:
  image: python:3.14
  variables:
    GIT_SUBMODULE_STRATEGY: normal
    LABELCLEAN_CACHE_DIR: .cache/labelclean
    HF_HOME: .cache/huggingface
    PIP_CACHE_DIR: .cache/pip
  cache:
    key: labelclean
    paths: [.cache]
    when: always # a failed gate keeps its embeddings too
  script:
    - pip install --no-compile -r tools/labelclean/requirements-cpu.txt
    - pip install --no-deps ./tools/labelclean
    - labelclean check data/ --baseline labelclean-baseline.txt
  artifacts:
    when: always
    access: developer # the report holds some of the images
    paths: [labelclean-out/check/report.html]
    reports:
      junit: labelclean-out/check/junit.xml
