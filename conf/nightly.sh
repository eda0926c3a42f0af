#!/bin/sh
# One scheduled run: nightly.sh RATINGS TRUST OUTPUT RUN_ID [options of spark-submit]
# It is safe to repeat. docs/clusters.md shows it under cron, Airflow, YARN and Kubernetes.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
ratings=$1 trust=$2 output=$3 run_id=$4
shift 4
export PATH="$root/.venv/bin:$PATH"
# Else a --properties-file would replace the site's spark-defaults.conf.
exec spark-submit --load-spark-defaults "$@" "$root/jobs/trust_wmf.py" --ratings "$ratings" --trust "$trust" \
    --output "$output" --run-id "$run_id" --set keepRuns=7 maxRmseRise=0.02 maxInputShrink=0.2 logFormat=json
