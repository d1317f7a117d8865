# For the guest: runs its stdin as a cell of bash. $1 is a file that carries the variables, the
# functions and the folder from one cell to the next.
__state=$1
shift
__own=("$@") # The names of this cell's own variables, which cover an earlier cell's.
set --
__cell=$(cat)
exec </dev/null

declare -A __given
for __name in $(compgen -v); do __given[$__name]=${!__name-}; done

__save() {
  local __name __names
  mapfile -t __names < <(compgen -v)
  for __name in "${!__given[@]}"; do
    [[ -v $__name || $__name == @(BASH|__)* ]] || echo "unset $__name"
  done
  echo "$__covered"
  for __name in "${__names[@]}"; do
    case $__name in
      _ | __* | BASH* | EPOCH* | FUNCNAME | LINENO | PIPESTATUS | *RANDOM | SECONDS | SHELLOPTS) ;;
      DIRSTACK | PWD) ;;
      *) [[ ${__given[$__name]+set} && ${__given[$__name]} == "${!__name-}" ]] || declare -p "$__name" ;;
    esac
  done
  declare -f
  printf 'cd %q\n' "$PWD"
}

__finish() {
  __status=$?
  set +eux
  __save >"$__state.new" && command -p mv "$__state.new" "$__state"
  return $__status
}

[[ -f $__state ]] && source "$__state" 2>/dev/null
__covered=
for __name in "${__own[@]}"; do
  [[ ${!__name-} == "${__given[$__name]-}" ]] || __covered+=$(declare -p "$__name")$'\n'
  export "$__name=${__given[$__name]-}"
done 2>/dev/null
trap '__finish; exit $?' EXIT
eval "$__cell"
__finish # The cell may have set a trap of its own.
