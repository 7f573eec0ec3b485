"""Runs as root in a guest, on the agent's interpreter: `python -c "<this file>" USER`.

It serves one SSH connection on its own input and output, with keys that last only as long.
"""

import os
import sys

HOST_KEY, AUTHORIZED_KEYS = "STOCKADE_SSH_HOST_KEY", "STOCKADE_SSH_AUTHORIZED_KEYS"
_PROGRAMS = ("/usr/sbin/sshd", "/usr/bin/sshd", "/usr/local/sbin/sshd")
_OF_THE_LOGIN = ("HOME", "USER", "LOGNAME", "SHELL", "PWD", "OLDPWD", "SHLVL", "TERM", "_")
_MAX_ENV_BYTES, _MAX_VARIABLES = 120_000, 900  # Linux bounds an argument, and sshd an environment.
_IGNORED_BY_PYTHON = (13, 25)  # SIGPIPE and SIGXFSZ.
_NO_SERVER = "This sandbox's image has no sshd. Add openssh-server to its template, or use `stockade shell`."


def set_env(environment: dict[str, str]) -> str:
    """So that a session has the sandbox's variables, as a command does."""
    words = [
        '"{}"'.format(f"{name}={value}".replace("\\", "\\\\").replace('"', '\\"'))
        for name, value in environment.items()
        if name not in _OF_THE_LOGIN
    ]
    line = " ".join(words)
    if len(os.fsencode(line)) > _MAX_ENV_BYTES or len(words) > _MAX_VARIABLES:
        sys.exit(
            f"This sandbox has too many variables for SSH: over {_MAX_VARIABLES}, or {_MAX_ENV_BYTES} bytes."
        )
    return line


def is_locked(user: str) -> bool:
    """As `useradd` leaves an account. sshd lets one in only by way of PAM."""
    try:
        with open("/etc/shadow", "rb") as shadow:
            return any(line.startswith(os.fsencode(user) + b":!") for line in shadow)
    except OSError:
        return False


def main(user: str) -> int:
    program = next((path for path in _PROGRAMS if os.access(path, os.X_OK)), None)
    if program is None:
        sys.exit(_NO_SERVER)
    environment, directory = dict(os.environ), f"/run/stockade-ssh-{os.urandom(8).hex()}"
    host_key, authorized = environment.pop(HOST_KEY), environment.pop(AUTHORIZED_KEYS)
    options = {
        "HostKey": f"{directory}/host",
        "AuthorizedKeysFile": f"{directory}/authorized",
        "AuthenticationMethods": "publickey",
        "PermitRootLogin": "prohibit-password",
        "UsePAM": "yes" if is_locked(user) else "no",
        "StrictModes": "no",
        "PrintMotd": "no",
        "LogLevel": "ERROR",
        "Subsystem": "sftp internal-sftp",
        "SetEnv": set_env(environment),
    }
    os.makedirs("/run/sshd", 0o755, exist_ok=True)
    os.mkdir(directory, 0o755)
    files = {options["HostKey"]: (host_key, 0o600), options["AuthorizedKeysFile"]: (authorized, 0o644)}
    for path, (content, mode) in files.items():
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as file:
            file.write(content)
    argv = [program, "-i", "-e", "-f", os.devnull, *(f"-o{name}={value}" for name, value in options.items())]
    _, status = os.waitpid(os.posix_spawn(program, argv, {}, setsigdef=_IGNORED_BY_PYTHON), 0)
    for path in files:
        os.unlink(path)
    os.rmdir(directory)
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
