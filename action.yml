name: Stockade
description: Run a coding agent in a sandbox, check its work, and keep a patch and a signed receipt
inputs:
  agent:
    description: The agent's name. Install its program in an earlier step, and give this step its key
    default: claude
  prompt:
    description: The task
    required: true
  check:
    description: The commands that decide whether the work passes, one on each line
    required: true
  flags:
    description: More arguments for `stockade agent`, one on each line
    default: --permissions=allow-all
  working-directory:
    description: The project's folder
    default: .
outputs:
  outcome:
    description: "`passed`, `failed` or `inconclusive`. The step fails unless the work passed"
    value: ${{ steps.agent.outputs.outcome }}
  folder:
    description: The folder that has the receipt, the patch and the logs
    value: ${{ steps.agent.outputs.folder }}
runs:
  using: composite
  steps:
    - name: Install Stockade
      shell: bash
      working-directory: ${{ github.action_path }}
      run: |
        command -v stockade >/dev/null && exit
        rustup toolchain install 1.95 --profile minimal
        env -i PATH="$PATH" HOME="$HOME" cargo +1.95 install --locked --path . --root "$RUNNER_TEMP/stockade"
        echo "$RUNNER_TEMP/stockade/bin" >>"$GITHUB_PATH"
    - id: agent
      name: Run the agent
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        AGENT: ${{ inputs.agent }}
        PROMPT: ${{ inputs.prompt }}
        CHECK: ${{ inputs.check }}
        FLAGS: ${{ inputs.flags }}
      run: '"$GITHUB_ACTION_PATH/packaging/action-step"'
