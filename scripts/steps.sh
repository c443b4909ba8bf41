# What .ci/run and scripts/test_slow share. They source it from the root of the checkout.
source scripts/no_telemetry.sh
export PATH="$PWD/.venv/bin:$PATH" PYTHONDONTWRITEBYTECODE=1

# Runs a command, between its name and its time.
step() {
  local start=$SECONDS status=0
  echo "== $*" >&2
  "$@" || status=$?
  echo "== exit status $status after $((SECONDS - start)) s" >&2
  return "$status"
}

# The acceptance checks and their data are not part of the repository.
shared="${NARROWCAST_SHARED:-../shared}"
checks="$shared/checks" data="$shared/data"
has_shared() {
  [[ -d "$shared" ]] && return
  echo "NOT RUN: the acceptance checks, as there is no folder $shared."
  return 1
}
