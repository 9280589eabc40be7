"""The shell scripts that turn any image into one for trials. They need only POSIX tools."""

from collections.abc import Iterable
from shlex import quote

AGENT_UID = 1000
RELAY_UID = 65000
"""Not the agent's, so that the agent cannot signal the relay."""
WORKSPACE = "/workspace"
HOME = "/home/agent"
OURS = "/opt/abtrial"
PYTHON = f"{OURS}/interpreter"
"""Python under another name, so that an agent's `pkill python` spares the exec server."""
LENT = f"{OURS}/lent"
ORIGINAL_HOME = f"{OURS}/home"
PROXY = f"{OURS}/proxy"

_FUNCTIONS = f"""
find_user() {{
  uid={AGENT_UID} gid={AGENT_UID} home={HOME} known=
  case $user in '') known=1; return;; *[!0-9]*) ;; *) uid=$user gid=$user known=1;; esac
  if [ "$user" = root ]; then uid=0 gid=0 known=1; fi
  [ -f /etc/passwd ] || return 0
  while IFS=: read -r name _ number group _ folder _; do
    if [ "$user" = "$name" ] || [ "$user" = "$number" ]; then
      uid=$number gid=$group known=1
      case $folder in /root | /home/?*) home=$folder;; esac
      break
    fi
  done < /etc/passwd
}}
hand_over() {{
  find_user
  mkdir -p "$workspace" "$home"
  find "$workspace/" "$home/" "$@" ! -user "$uid" -exec chown -h "$uid:$gid" {{}} +
}}
"""

_TRY_PYTHON = f"""
import os, sys
real = os.path.realpath(sys.executable)
if sys.version_info < (3, 8) or real.startswith((sys.argv[1] + "/", sys.argv[2] + "/")):
    sys.exit(1)
os.symlink(real, "{PYTHON}")
os.setuid({RELAY_UID})
os.execv("{PYTHON}", ["{PYTHON}", "-ISc", "import ctypes, http.client, json, shutil, tempfile"])
"""
_LENT_PYTHON = f"""#!/bin/sh
exec {LENT}/loader --library-path {LENT}/lib {LENT}/bin/interpreter "$@"
"""

_FINISH = f"""
mkdir -p {OURS}/agent {OURS}/plugins {LENT} /etc
[ -d /tmp ] || mkdir -m 1777 /tmp
hand_over {OURS}/plugins
[ "$known" ] || {{ echo "The image has no user $user."; exit 1; }}
grep -qs "^[^:]*:[^:]*:$uid:" /etc/passwd ||
  echo "agent:x:$uid:$gid::$home:/bin/bash" >> /etc/passwd
folder=${{workspace%/*}}
while [ "$folder" ]; do chmod a+x "$folder"; folder=${{folder%/*}}; done

rm -rf {PYTHON} {ORIGINAL_HOME}
python=own
if ! python3 -c {quote(_TRY_PYTHON)} "$workspace" "$home" 2> /dev/null; then
  python=lent
  rm -f {PYTHON}
  printf %s {quote(_LENT_PYTHON)} > {PYTHON}
  chmod 755 {PYTHON}
fi

mkdir {ORIGINAL_HOME}
for entry in "$home"/.[!.]* "$home"/*; do
  case $workspace/ in "$entry"/*) continue;; esac
  case $entry in "$workspace"/[!.]*) continue;; esac
  if [ -e "$entry" ]; then cp -a "$entry" {ORIGINAL_HOME}; fi
done
find {ORIGINAL_HOME} ! -type f ! -type d ! -type l -exec rm {{}} +
chown -hR 0:0 {ORIGINAL_HOME}
chmod -R u+w,go-w,a+rX {ORIGINAL_HOME}

# Root has no capabilities here, so apt cannot switch to a user of its own.
if [ "$user" ] && [ -d /etc/apt/apt.conf.d ]; then
  echo 'APT::Sandbox::User "root";' > /etc/apt/apt.conf.d/99abtrial
  chown -fR 0 /var/cache/apt/archives/partial /var/lib/apt/lists/partial \\
    /var/lib/apt/lists/auxfiles || true
fi
echo "$uid $gid $python $home"
"""


def setup(workspace: str, user: str, commands: Iterable[str]) -> str:
    """Return a script that runs the commands as root."""
    # `SUDO_UID` lets git work in the user's repository.
    lines = ["hand_over", 'cd "$workspace"', 'export HOME="$home" SUDO_UID="$uid"']
    for command in commands:
        lines += [f"echo + {quote(command)}", f"sh -c {quote(command)}"]
    return _script(workspace, user, "\n".join([*lines, "hand_over", "echo; echo done"]))


def behind_proxy(script: str) -> str:
    return f". {PROXY}/env\n{script}\nrm -r {PROXY}"


def finish(workspace: str, user: str) -> str:
    """Return the script of an image's last layer.

    The last line that it prints has the uid, the gid, `own` or `lent` for Python, and the home.
    """
    return _script(workspace, user, _FINISH)


def lend_python(program: str) -> str:
    return f"[ -f /volume/ready ] || python3 -Ic {quote(program)} /volume"


def _script(workspace: str, user: str, body: str) -> str:
    return f"workspace={quote(workspace)} user={quote(user)}{_FUNCTIONS}{body}"
