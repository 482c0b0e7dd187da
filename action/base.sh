#!/usr/bin/env bash
# Print what the event's change is to be compared with, or nothing for a repository's first commit.
# The gate fetches it if the checkout is shallow.
set -euo pipefail

# Read from the commit itself, since git log shows no parents in a shallow clone.
parents=$(git cat-file commit HEAD | sed -n '1,/^$/s/^parent //p')
first_parent=$(sed -n 1p <<<"$parents")
second_parent=$(sed -n 2p <<<"$parents")

case $GITHUB_EVENT_NAME in
pull_request)
    if [[ $second_parent == "$ARMPROF_PULL_HEAD" ]]; then
        # The checkout is GitHub's merge of the pull request into its base branch.
        echo "$first_parent"
    else
        echo "origin/$GITHUB_BASE_REF..."
    fi
    ;;
merge_group)
    echo "$ARMPROF_QUEUE_BASE"
    ;;
push | schedule | workflow_dispatch)
    default_branch=${ARMPROF_DEFAULT_BRANCH:-$GITHUB_REF_NAME}
    if [[ $GITHUB_REF_TYPE == tag ]]; then
        echo "$first_parent"
    elif [[ $GITHUB_REF_NAME != "$default_branch" ]]; then
        # Against the branch's previous push, one more push would turn a slowdown green.
        echo "origin/$default_branch..."
    elif [[ $ARMPROF_BEFORE_PUSH =~ [1-9a-f] ]]; then
        echo "$ARMPROF_BEFORE_PUSH"
    else
        # There was no push, or it was the first, whose previous commit is given as zeros.
        echo "$first_parent"
    fi
    ;;
*)
    echo "::error::A $GITHUB_EVENT_NAME event has no base. Set the input 'base' or 'baselines'." >&2
    exit 1
    ;;
esac
