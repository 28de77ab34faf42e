name: manywheel
description: Check wheels, and prove that they import with nothing set up
inputs:
  wheels:
    description: The wheels, as paths or globs, one on each line
    default: wheelhouse/*.whl
  command:
    description: check, preflight or both
    default: both
  python:
    description: For check, the environment that holds the requirements; for preflight, the interpreter to test with
    default: ""
  arguments:
    description: More arguments for each command that runs, quoted as in a shell; nothing is expanded
    default: ""
runs:
  using: composite
  steps:
    - name: Run manywheel
      shell: bash
      env:
        INPUT_WHEELS: ${{ inputs.wheels }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
      run: bash "$GITHUB_ACTION_PATH/ci/run-action.sh"
