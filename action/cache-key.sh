#!/usr/bin/env bash
# Give the cached builds a key, unless there are none or they are the ones that were restored.
set -euo pipefail
shopt -s nullglob

# An entry is named after its inputs, and has this file once it is complete.
entries=("$ARMPROF_CACHE"/*/armprof-size)
if [[ ${#entries[@]} == 0 ]]; then
    exit 0
fi
key=$ARMPROF_KEY_PREFIX$(printf '%s\n' "${entries[@]}" | git hash-object --stdin)
if [[ $key != "$ARMPROF_RESTORED_KEY" ]]; then
    echo "key=$key" >>"$GITHUB_OUTPUT"
fi
