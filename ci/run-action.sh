#!/usr/bin/env bash
# The script behind action.yml. It installs manywheel from this checkout, so pinning the action also pins the tool.
set -euo pipefail

fail() { echo "::error::$1"; exit 2; }

case "$INPUT_COMMAND" in
  check | preflight) commands=("$INPUT_COMMAND") ;;
  both) commands=(check preflight) ;;
  *) fail "command must be check, preflight or both" ;;
esac

wheels=()
while read -r glob; do
  [[ -n "$glob" ]] || continue
  matches="$(compgen -G "$glob")" || fail "no wheel matches $glob"
  mapfile -t -O "${#wheels[@]}" wheels <<<"$matches"
done <<<"${INPUT_WHEELS//$'\r'/}"

words="$(xargs --no-run-if-empty printf '%s\n' <<<"$INPUT_ARGUMENTS")" || fail "the input 'arguments' has an unclosed quote"
mapfile -t arguments < <(printf %s "$words")
[[ -z "$INPUT_PYTHON" ]] || arguments+=("--python=$INPUT_PYTHON")

venv="$RUNNER_TEMP/manywheel-action"
if [[ ! -x "$venv/bin/manywheel" ]]; then
  python3 -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "$GITHUB_ACTION_PATH"
fi

# Run preflight even if check fails, so that one run reports both.
status=0
for command in "${commands[@]}"; do
  "$venv/bin/manywheel" "$command" "${arguments[@]}" -- "${wheels[@]}" || status=$?
done
exit "$status"
