"""Starting a job's command in its code: its owner's folder where the host has that, or else a fetch of its commit."""

import re
import shlex
from collections.abc import Sequence

from launchers.protocol import Work

CHECKPOINT_DIR = "TRANCHE_CHECKPOINT_DIR"

# Its arguments: the folder, its mark, the repository, that one's origin, the commit, the subfolder and where to fetch.
# It sets no variable, since the job may have one of that name. Replicas that share a folder race for the link.
_ENTER = r"""
fetch() (
  mkdir "$1" && cd "$1" && git init -q && git remote add origin "$2" || exit
  export GIT_TERMINAL_PROMPT=0
  if [ -n "$GIT_TOKEN" ] && [ -n "$3" ]; then
    export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="credential.$3.helper"
    export GIT_CONFIG_VALUE_0='!f() { echo username=x-access-token; echo "password=$GIT_TOKEN"; }; f'
  fi
  git fetch -q --depth 1 origin "$4" && git checkout -q FETCH_HEAD && git submodule -q update --init --recursive
)
install() {
  if fetch "$@" </dev/null; then ln -sn "$1" "${1%.*}" 2>/dev/null || rm -rf "$1"; else rm -rf "$1"; fi
}
if [ -n "$1" ] && [ -e "${2:-$1}" ] && cd "$1" 2>/dev/null; then
  :
elif [ -n "$3" ]; then
  [ -e "$7/code-$5" ] || { mkdir -p "$7" && install "$(mktemp -u "$7/code-$5.XXXXXX")" "$3" "$4" "$5"; }
  cd "$7/code-$5/$6" 2>/dev/null || { echo "tranche: cannot get ${6:-the code} of commit $5 from $3" >&2; exit 125; }
  echo "tranche: runs commit $5${1:+, because this host does not share $1}" >&2
elif [ -n "$5" ]; then
  echo "tranche: this host does not share $1, and commit $5 had not been pushed" >&2; exit 125
else
  echo "tranche: this host does not have $1, so it starts in $PWD" >&2
fi
shift 7
exec "$@"
"""


def in_its_code(job: Work, command: Sequence[str], fetch_into: str) -> list[str]:
    """The command to run in place of the job's own, which it then becomes. `fetch_into` is a whole path."""
    if not (command and (job.folder or job.repository)):
        return list(command)
    origin = re.match(r"https?://[^/]+|", job.repository)
    where = job.folder, job.folder_mark, job.repository, origin[0] if origin else "", job.commit, job.subfolder
    return ["/bin/sh", "-c", _ENTER, "tranche", *where, fetch_into, *command]


def cd_for_a_shell(job: Work, own_folder: str) -> str:
    """A shell command that leads to where the job's command runs."""
    fetched = job.repository and f"{own_folder}/code-{job.commit}/{job.subfolder}"
    return " || ".join(f"cd {shlex.quote(each)} 2>/dev/null" for each in (job.folder, fetched, own_folder) if each)
