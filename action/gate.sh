#!/usr/bin/env bash
# Run the user's command, with the gate's options in PYTEST_ADDOPTS.
set -euo pipefail

# pytest splits that variable into words as a shell does, but expands and runs nothing.
# shellcheck disable=SC2089,SC2090
add_option() {
    local escaped_quote="'\"'\"'"
    PYTEST_ADDOPTS="${PYTEST_ADDOPTS:-} '${1//\'/$escaped_quote}'"
    export PYTEST_ADDOPTS
}

add_option --armprof
add_option "--armprof-json=$ARMPROF_REPORTS/report.json"
add_option "--armprof-html=$ARMPROF_REPORTS/report.html"
add_option "--armprof-markdown=$ARMPROF_REPORTS/report.md"
if [[ $ARMPROF_BASELINES != true ]]; then
    base=${ARMPROF_BASE:-$(bash "$GITHUB_ACTION_PATH/action/base.sh")}
    if [[ -z $base ]]; then
        echo "::notice::Nothing was measured: the first commit has no old code to compare with."
        exit 0
    fi
    add_option "--armprof-against=$base"
fi

status=0
bash -eo pipefail -c "$ARMPROF_COMMAND" || status=$?

if [[ -f $ARMPROF_REPORTS/report.md ]]; then
    # pytest writes the job summary itself, unless a tool such as tox hid the variable from it.
    if [[ ! -s $GITHUB_STEP_SUMMARY ]]; then
        cat "$ARMPROF_REPORTS/report.md" >>"$GITHUB_STEP_SUMMARY"
    fi
elif [[ $status == 0 ]]; then
    echo "::error::The command measured nothing. It must run pytest and leave PYTEST_ADDOPTS as" \
        "it is. Under tox, add PYTEST_ADDOPTS to pass_env."
    exit 1
fi
exit "$status"
