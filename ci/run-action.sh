#!/usr/bin/env bash
# The body of action.yml. It installs the manywheel of this very checkout, so the action's pin is also the tool's.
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

words="$(xargs --no-run-if-empty printf '%s\n' <<<"$INPUT_ARGUMENTS")" || fail "arguments has an open quote"
mapfile -t arguments < <(printf %s "$words")
[[ -z "$INPUT_PYTHON" ]] || arguments+=("--python=$INPUT_PYTHON")

venv="$RUNNER_TEMP/manywheel-action"
if [[ ! -x "$venv/bin/manywheel" ]]; then
  python3 -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "$GITHUB_ACTION_PATH"
fi

# A failed check must not hide what preflight would say.
status=0
for command in "${commands[@]}"; do
  "$venv/bin/manywheel" "$command" "${arguments[@]}" -- "${wheels[@]}" || status=$?
done
exit "$status"
