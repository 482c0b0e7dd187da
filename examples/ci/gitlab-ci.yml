# Add to .gitlab-ci.yml. requirements-test.txt must install pytest-armprof.

# Without these rules, a push to a merge request starts two pipelines: one with the gate and one
# with your other jobs. Only the first would decide the merge. With them, one pipeline has all jobs.
workflow:
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
    - if: $CI_COMMIT_BRANCH && $CI_OPEN_MERGE_REQUESTS && $CI_PIPELINE_SOURCE == "push"
      when: never
    - when: always

.performance:
  image: python:3.13
  variables:
    GIT_SUBMODULE_STRATEGY: recursive
    PYTEST_ADDOPTS: --armprof-only --armprof-install --armprof-html=armprof.html --junitxml=junit.xml
    # GitLab caches only paths inside the project. The gate never copies this one into a side.
    XDG_CACHE_HOME: $CI_PROJECT_DIR/.armprof/.cache/xdg
  cache:
    key: pytest-armprof
    paths: [.armprof/.cache/xdg/pytest-armprof]
    when: always
  before_script:
    - |
      if git grep -q filter=lfs -- '*.gitattributes'; then
        command -v git-lfs || (apt-get update && apt-get install -y git-lfs)
      fi
    - pip install -e . -r requirements-test.txt
  artifacts:
    when: always
    paths: [armprof.html, .armprof]
    exclude: [".armprof/.cache/**/*"]
    reports:
      junit: junit.xml

gate-merge-request:
  extends: .performance
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    # The first is set only where the pipeline tests a merge, and is then that merge's parent.
    - BASE="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
    - pytest --armprof-against="$BASE"

gate-main:
  extends: .performance
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      exists: [".armprof/*/*.json"]
  script:
    - pytest --armprof

record-baselines: # Download its .armprof folder and commit it.
  extends: .performance
  needs: []
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: manual
      allow_failure: true
  script:
    - armprof update
