name: Keryx verify
description: Judge a pull request with Keryx, and publish the summary and the signed receipt.

inputs:
  checks:
    description: Commands that must pass, one on each line, beside those of keryx.toml. The default is the project's tests.
    default: ""
  setup:
    description: Commands to run before the checks, one on each line, in the sandbox and with the network.
    default: ""
  may-change:
    description: Globs of existing tests and test settings that a pull request may alter, one on each line.
    default: ""
  require:
    description: "`proof` or `no-regression`. The default is that of keryx.toml, or else `no-regression`."
    default: ""
  folder:
    description: The project's folder, if it is not the top of the workspace.
    default: ""
  base:
    description: The branch or commit to compare with. Only events other than a pull request or a merge queue need it.
    default: ""
  config:
    description: The text of a config.toml, for settings such as `pass_env`.
    default: ""
  signing-key:
    description: An Ed25519 private key, from a secret. Without one, each run makes a key of its own.
    default: ""
  artifact:
    description: The name of the artifact that holds the report. If it is empty, nothing is uploaded.
    default: keryx-report

outputs:
  verdict:
    description: "`verified`, `refuted` or `unproven`. Empty if nothing was judged."
    value: ${{ steps.verify.outputs.verdict }}
  receipt:
    description: The receipt's SHA-256.
    value: ${{ steps.verify.outputs.receipt }}
  report:
    description: The folder with summary.md, receipt.json and keryx.pub.
    value: ${{ steps.verify.outputs.report }}

# Inputs reach the scripts only as variables. An expression inside `run` would be read as shell code.
runs:
  using: composite
  steps:
    - name: Install Keryx
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/integrations/ci/install.sh" "$RUNNER_TEMP/keryx"
    - name: Judge the change
      id: verify
      shell: bash
      env:
        KERYX_CI_CHECKS: ${{ inputs.checks }}
        KERYX_CI_SETUP: ${{ inputs.setup }}
        KERYX_CI_MAY_CHANGE: ${{ inputs.may-change }}
        KERYX_CI_REQUIRE: ${{ inputs.require }}
        KERYX_CI_FOLDER: ${{ inputs.folder }}
        KERYX_CI_BASE: ${{ inputs.base }}
        KERYX_CI_CONFIG: ${{ inputs.config }}
        KERYX_SIGNING_KEY: ${{ inputs.signing-key }}
      run: |
        "$RUNNER_TEMP/keryx/venv/bin/python" -I "$GITHUB_ACTION_PATH/integrations/ci/verify.py" \
          "$(mktemp -d "$RUNNER_TEMP/keryx-XXXXXX")/report"
    - name: Upload the report
      if: ${{ !cancelled() && steps.verify.outputs.report && inputs.artifact }}
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.verify.outputs.report }}
