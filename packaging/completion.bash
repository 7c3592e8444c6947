# Completion of tutti's command line. Commands, flags and keys are all read from `tutti --help`.
# shellcheck shell=bash

_tutti_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "$cur")
    [[ ${COMPREPLY[0]-} != *[=.] ]] || compopt -o nospace
}

# Prints the job's keys. Those of a list, such as data.streams.NAME.train, wait until the name has been typed.
_tutti_keys() {
    local key list entry
    while read -r key _; do
        list=${key%%NAME.*}
        entry=${cur#"$list"}
        if [[ $key != *.NAME.* ]]; then
            echo "$key="
        elif [[ $cur == "$list"*.* && ${entry%.*} != *[^[:alnum:]_.-]* ]]; then
            echo "$list${entry%.*}.${key##*.NAME.}="
        else
            echo "$list"
        fi
    done < <("$1" train --help | grep '^  [a-z]' | grep -v '^  tutti ')
}

# Completes what the help calls $2, such as JOB.cfg or DIR.
_tutti_value() {
    set -- "$1" "${2%...}"
    case $2 in
    *=*)
        if [[ $cur == *=* ]]; then
            cur=${cur#*=}
            _filedir
        elif [[ $2 == KEY=* ]]; then
            _tutti_offer "$(_tutti_keys "$1")"
        fi
        ;;
    *.*)
        local file=${2%%|*} # folders are offered anyway
        _filedir "${file##*.}"
        ;;
    *DIR) _filedir -d ;;
    FILE) _filedir ;;
    esac
}

_tutti() {
    local cur prev words cword
    _init_completion -n = || return
    local program=${1/#\~/$HOME} help usage subject
    help=$("$program" --help 2>/dev/null) || return
    if ((cword == 1)); then
        _tutti_offer "$(awk '/^  tutti / { print $2 }' <<<"$help") --help --version"
        return
    fi

    usage=$(grep --fixed-strings "  tutti ${words[1]} " <<<"$help") || return
    read -r _ _ subject _ <<<"$usage"
    if [[ $cur == --*=* ]]; then prev=${cur%%=*} cur=${cur#*=}; fi
    if [[ $prev == --* && $usage =~ "$prev "([A-Z=]+) ]]; then
        _tutti_value "$program" "${BASH_REMATCH[1]}"
    elif [[ $cur == -* ]]; then
        _tutti_offer "$(grep -oE -- '--[a-z-]+' <<<"$usage") --help"
    else
        _tutti_value "$program" "$subject"
    fi
}

complete -F _tutti tutti
