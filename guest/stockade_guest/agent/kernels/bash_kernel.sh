# The start-up file of the Bash behind a code context. Its prompt tells the agent that a run has ended.
unset HISTFILE
set +o history +H
unalias -a
exec {__stockade_reports}>&0
__stockade_running=1

__stockade_prompt() {
    local status=$?
    PS1= PS2=
    # An interrupt that comes just too late prompts too, and must not end the next run.
    if [[ -n $__stockade_running ]]; then
        __stockade_running=
        printf '{"exit_code": %d}\n\0' "$status" >&"$__stockade_reports"
    fi
}
PROMPT_COMMAND=__stockade_prompt
