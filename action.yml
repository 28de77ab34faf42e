name: manywheel
description: Check Linux wheels, and test that they install and import in a clean environment
inputs:
  wheels:
    description: The wheels to test, as paths or globs, one on each line
    default: wheelhouse/*.whl
  command:
    description: The command to run (check, preflight or both)
    default: both
  python:
    description: The Python to use. check looks for the wheel's requirements in it, and preflight tests with it
    default: ""
  arguments:
    description: Extra arguments for each command, quoted as in a shell. Variables and globs are not expanded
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
