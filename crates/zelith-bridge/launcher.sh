#!/bin/sh
# Runs a program with the bridge as its only Level Zero driver.
set -eu
if [ $# -lt 2 ]; then
    echo "usage: zelith-bridge PROFILE[@ENGINE][,...] PROGRAM [ARGUMENT...]" >&2
    echo "as in: zelith-bridge bmg ./my-program" >&2
    exit 2
fi
home=$(dirname "$(readlink -f "$0")")/../lib/zelith-bridge
export ZE_ENABLE_ALT_DRIVERS="$home/libzelith_bridge.so"
export ZELITH_BRIDGE_OPENCL="${ZELITH_BRIDGE_OPENCL:-$home/opencl/libintelocl.so}"
export ZELITH_BRIDGE="$1"
shift
exec "$@"
