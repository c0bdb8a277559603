# shellcheck shell=bash
# Completion for semel. The commands, options and choices all come from the program's --help.

_semel() {
  local program=${1/#\~/$HOME} current=$2 previous=$3 help word commands value words
  local -a path=()
  COMPREPLY=()
  # Bash splits --option=value into three words.
  [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
  [[ $current != = ]] || current=

  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}" ''; do
    help=$("$program" "${path[@]}" --help 2>/dev/null) || return 0
    commands=$(sed -n '/^Subcommands:/,$s/^  \([a-z][a-z-]*\).*/\1/p' <<<"$help")
    [[ -n $word && $'\n'$commands$'\n' == *$'\n'"$word"$'\n'* ]] || break
    path+=("$word")
  done

  # After an option that takes a value, --help has one space and its type, such as FILE or TEXT:{a,b}.
  if [[ $previous == --* && $help =~ $'\n  '"$previous "([A-Z][^[:space:]]*) ]]; then
    value=${BASH_REMATCH[1]}
    if [[ $value == FILE* ]]; then
      compopt -o filenames 2>/dev/null
      mapfile -t COMPREPLY < <(compgen -f -- "$current")
      return 0
    fi
    [[ $value =~ \{(.*)\} ]] || return 0
    words=${BASH_REMATCH[1]//,/ }
  elif [[ -n $commands && $current != -* ]]; then
    words=$commands
  else
    words=$(sed -n 's/^  \(-.,\)\{0,1\}\(--[a-z-]*\).*/\2/p' <<<"$help")
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -F _semel semel
