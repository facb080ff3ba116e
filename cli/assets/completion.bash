# Completion for drover. Where it offers nothing, bash completes file names.
_drover() {
    local -A options=(
{{entries}}    )
    local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    local command=${COMP_WORDS[1]} choices='' name
    ((COMP_CWORD > 2)) && [[ -n ${options[$command ${COMP_WORDS[2]}]-} ]] && command+=" ${COMP_WORDS[2]}"

    if ((COMP_CWORD == 1)); then
        choices='--help --version'
        for name in "${!options[@]}"; do choices+=" ${name%% *}"; done
    elif [[ -n $command && -n ${options[$command]-} ]]; then
        [[ $word == -* && ${options[$command]} != *" $previous="* ]] && choices=${options[$command]//=/}
    elif ((COMP_CWORD == 2)); then
        for name in "${!options[@]}"; do [[ $name == "$command "* ]] && choices+=" ${name#* }"; done
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word" | sort -u)
}
complete -o default -F _drover drover
