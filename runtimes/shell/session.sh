# Serves a session: sources each step in this shell, and replies on the call's socket.
#
# Steps share every name and option with this script. So its names have a prefix, it says
# `builtin`, and it drops its own stderr, where `set -x` would trace it.

_toolcell_step=${!#}
set --
# Descriptor 3 is the first that a script picks for itself.
exec 250<&3 3<&-

_toolcell_reply() {
  builtin local LC_ALL=C
  builtin printf '%s %d\n%s' "$1" "${#2}" "$2" >&250
}

# TYPE MESSAGE LINE
_toolcell_fail() {
  builtin local text
  text=${2//\\/\\\\}
  text=${text//\"/\\\"}
  text=${text//[[:cntrl:]]/ }
  _toolcell_reply error "{\"type\":\"$1\",\"message\":\"$text\",\"line\":${3:-null}}"
}

# Asks another Bash, because under `set -e` a syntax error would end this one.
_toolcell_parses() {
  builtin local said line
  builtin trap '' INT # Or it would end that Bash.
  said=$("$BASH" -n -O extglob "$_toolcell_step" 2>&1) && _toolcell_listen && builtin return
  said=${said//"$_toolcell_step: "/}
  line=${said#line } line=${line%%[!0-9]*}
  _toolcell_fail SyntaxError "${said:0:1000}" "$line"
  builtin return 1
}

# Runs once, before the command that follows a failure. If that command belongs to the step, the
# step has continued past the failure.
_toolcell_next='{
  if [[ $BASH_COMMAND != "$_toolcell_failed" ]]; then
    [[ $BASH_SOURCE == "$0" ]] || _toolcell_line=
    builtin trap - DEBUG
  fi
} 2>/dev/null'

# STATUS COMMAND. Notes a failure, and succeeds if the step must stop there. `set -e` would end the
# session, so it is off while the trap returns from each function, and then from the step.
_toolcell_note() {
  if [[ $- == *e* && $BASHPID == "$$" ]]; then
    _toolcell_stopping=1
    builtin set +e
  fi
  [[ ${BASH_SOURCE[1]} != "$0" ]] || builtin return 1
  if [[ ${BASH_SOURCE[1]} == "$_toolcell_step" ]]; then
    _toolcell_line=${BASH_LINENO[0]} _toolcell_failed=$2
    [[ -n $_toolcell_stopping ]] || builtin trap "$_toolcell_next" DEBUG
  fi
  _toolcell_status=$1
  [[ -n $_toolcell_stopping ]]
}

# Bash cannot leave a sourced file from inside a function. So this runs after each command and
# before the next, and returns from one level at a time.
_toolcell_unwind='{ [[ $BASH_SOURCE == "$0" ]] || builtin return 1; } 2>/dev/null'

# STATUS, or "interrupted". Stops the step, if one is running.
_toolcell_stop() {
  [[ ${FUNCNAME[-2]} == source && -z $_toolcell_stopped ]] || builtin return 0
  _toolcell_stopped=$1 _toolcell_line=${BASH_LINENO[-3]}
  [[ $- != *e* ]] || _toolcell_stopping=1
  builtin set +e
  _toolcell_traps=$(builtin trap -p ERR)
  [[ $- == *T* ]] || _toolcell_traps+=$'\nbuiltin set +T'
  builtin set -T
  builtin trap "$_toolcell_unwind" ERR DEBUG
}

exit() {
  # A subshell's EXIT trap runs in here, and needs its stderr.
  { _toolcell_code=${1-$?} && [[ $BASHPID == "$$" ]]; } 2>/dev/null || builtin exit "$_toolcell_code"
  {
    [[ $_toolcell_code =~ ^([-+]?)([0-9]+)$ ]] || _toolcell_stop 2
    _toolcell_stop "$((${BASH_REMATCH[1]-}10#${BASH_REMATCH[2]-0} & 255))"
    builtin return 1
  } 2>/dev/null
}

_toolcell_listen() {
  builtin trap '{ _toolcell_stop interrupted; } 2>/dev/null' INT
}

_toolcell_report() {
  _toolcell_listen
  if [[ -n $_toolcell_stopped ]]; then
    builtin trap - ERR DEBUG
    builtin eval "$_toolcell_traps"
    builtin set -- "$_toolcell_stopped"
  fi
  builtin local text message="the step ended with status $1"
  if [[ $1 == interrupted ]]; then
    _toolcell_fail Interrupted "the step was interrupted" ""
  elif (($1 == 0)); then
    _toolcell_reply value null
  elif [[ -n $_toolcell_line ]]; then
    builtin mapfile -t -s $((_toolcell_line - 1)) -n 1 text <"$_toolcell_step"
    text=${text-}
    _toolcell_fail ExitError "$message, at \`${text:0:200}\`" "$_toolcell_line"
  else
    _toolcell_fail ExitError "$message" ""
  fi
  if [[ -n $_toolcell_stopping ]]; then builtin set -e; fi
}

_toolcell_await_step() {
  builtin local request
  _toolcell_line= _toolcell_failed= _toolcell_stopping= _toolcell_stopped=
  until IFS= TMOUT= builtin read -r -u 250 request; do
    (($? > 128)) || builtin exit 0 # In POSIX mode, a signal ends `read`.
  done
  request=/${request##*\"source\":\"/}
  _toolcell_step=${request%%\"*}
}

set -E
trap '{
  _toolcell_note "$?" "$BASH_COMMAND" && builtin return "$_toolcell_status"
} 2>/dev/null' ERR
_toolcell_line= _toolcell_failed= _toolcell_stopping= _toolcell_stopped=

while { builtin :; } 2>/dev/null; do
  if { _toolcell_parses && _toolcell_once=1; } 2>/dev/null; then
    # A loop of its own, for a stray `break` or `continue` to leave.
    while { ((_toolcell_once--)); } 2>/dev/null; do
      builtin source "$_toolcell_step"
    done
    { _toolcell_report "$?"; } 2>/dev/null
  fi
  { _toolcell_await_step; } 2>/dev/null
done
