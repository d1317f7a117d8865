# For the guest: runs its stdin as a cell of bash. $1 is a file that carries the variables, the
# functions and the folder from one cell to the next.
__state=$1
set --
__cell=$(cat)
exec </dev/null

declare -A __given
for __name in $(compgen -v); do __given[$__name]=${!__name-}; done

__save() {
  local __name
  for __name in $(compgen -v); do
    case $__name in
      _ | __* | BASH* | EPOCH* | FUNCNAME | LINENO | PIPESTATUS | *RANDOM | SECONDS | SHELLOPTS) ;;
      DIRSTACK | PWD) ;;
      *) [[ ${__given[$__name]+set} && ${__given[$__name]} == "${!__name-}" ]] || declare -p "$__name" ;;
    esac
  done
  declare -f
  printf 'cd %q\n' "$PWD"
}

[[ -f $__state ]] && source "$__state" 2>/dev/null
trap '__status=$?; set +eux; __save >"$__state.new" && mv "$__state.new" "$__state"; exit $__status' EXIT
eval "$__cell"
