# A job that judges a merge request with Keryx, and publishes the summary and the signed receipt. See docs/guides/ci.md.
spec:
  inputs:
    repository:
      description: The git URL to install Keryx from.
    ref:
      description: Its tag, branch or commit. Give the one that this file is included from.
    checks:
      description: Commands that must pass, one on each line, beside those of keryx.toml. The default is the project's tests.
      default: ""
    setup:
      description: Commands to run before the checks, one on each line, in the sandbox and with the network.
      default: ""
    may-change:
      description: Globs of existing tests and test settings that a merge request may alter, one on each line.
      default: ""
    require:
      description: The default is that of keryx.toml, or else `no-regression`.
      default: ""
      options: ["", proof, no-regression]
    folder:
      description: The project's folder, if it is not the top of the repository.
      default: ""
    base:
      description: The branch or commit to compare with. Only pipelines that are not for a merge request need it.
      default: ""
    config:
      description: The text of a config.toml, for settings such as `pass_env`.
      default: ""
    image:
      description: An image based on Debian or Ubuntu, with git and the project's toolchain.
      default: python:3.13
    stage:
      default: test
---
keryx:
  stage: $[[ inputs.stage ]]
  image: $[[ inputs.image ]]
  needs: []
  interruptible: true
  # A default `before_script` would run the merge request's code outside the sandbox, where the signing key is.
  inherit:
    default: [tags]
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  # Inputs reach the scripts only as variables. One inside `script` would be read as shell code.
  variables:
    KERYX_CI_REPOSITORY: "$[[ inputs.repository ]]"
    KERYX_CI_REF: "$[[ inputs.ref ]]"
    KERYX_CI_BASE: "$[[ inputs.base ]]"
    KERYX_CI_CHECKS: {value: "$[[ inputs.checks ]]", expand: false}
    KERYX_CI_SETUP: {value: "$[[ inputs.setup ]]", expand: false}
    KERYX_CI_MAY_CHANGE: {value: "$[[ inputs.may-change ]]", expand: false}
    KERYX_CI_REQUIRE: {value: "$[[ inputs.require ]]", expand: false}
    KERYX_CI_FOLDER: {value: "$[[ inputs.folder ]]", expand: false}
    KERYX_CI_CONFIG: {value: "$[[ inputs.config ]]", expand: false}
  script:
    - rm -rf keryx-report # one that the merge request brings must not be published
    - keryx=$(mktemp -d)
    - git init -q "$keryx/source"
    - git -C "$keryx/source" fetch -q --depth=1 -- "$KERYX_CI_REPOSITORY" "$KERYX_CI_REF"
    - git -C "$keryx/source" checkout -q FETCH_HEAD
    - env -u KERYX_SIGNING_KEY bash "$keryx/source/integrations/ci/install.sh" "$keryx"
    - '"$keryx/venv/bin/python" -I "$keryx/source/integrations/ci/verify.py" keryx-report'
  artifacts:
    when: always
    expose_as: Keryx verdict
    paths: [keryx-report/]
