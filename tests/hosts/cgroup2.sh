#!/bin/sh
# The guest's job: the same tests as each kind of user, then each way of meeting cgroup v2.
# Usage: cgroup2.sh [root,delegated,plain,setups] [TESTS...]
set -u
ways=${1:-root,delegated,plain,setups}
[ $# = 0 ] || shift
[ $# != 0 ] || set -- tests/containment tests/server/test_lifecycle.py \
  tests/server/test_workers.py tests/conformance
pytest="$PYTHON -m pytest -v --tb=short -p no:cacheprovider --timeout=1800"
tester="setpriv --reuid=54321 --regid=54321 --clear-groups env HOME=/tmp"
scope="systemd-run --quiet --scope --property=TasksMax=infinity"
# The other back ends do not use our cgroups.
native="not docker and not confined and not ordinary-user"

failed=
for way in $(echo "$ways" | tr , ' '); do
  echo "=== $way"
  case $way in
  root) start="$scope --property=Delegate=yes env EXPECTED_CGROUP=2" ;;
  delegated) start="$scope --property=Delegate=yes --property=User=54321 $tester EXPECTED_CGROUP=2" ;;
  plain) start="$scope $tester EXPECTED_CGROUP=none" ;;
  setups) $pytest tests/hosts/on_cgroup2.py || failed="$failed $way"; continue ;;
  *) echo "There is no way called $way." && exit 2 ;;
  esac
  $start $pytest -k "$native" tests/hosts/test_doctor.py::test_this_host "$@" || failed="$failed $way"
done
[ -z "$failed" ] || { echo "Failed:$failed" && exit 1; }
