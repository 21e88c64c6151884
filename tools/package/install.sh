#!/usr/bin/env bash
# install.sh TREE PREFIX: installs //tools/package:tree under an absolute PREFIX,
# itself under $DESTDIR if that is set.

set -euo pipefail
umask 022
source tools/scripts/common.sh

tree=$1
prefix=$2
target=${DESTDIR:-}$prefix

# A colon or comma would split the run-time library path, and pkg-config gives
# the others a meaning.
[[ $prefix != *[:,\$\#\\\'\"$'\n']* ]] || die "PREFIX cannot hold any of : , \$ # \\ ' \" or a newline"

tar --extract --touch --file="$tree" --directory="$scratch"
for pc in "$scratch"/lib/pkgconfig/*.pc; do
  settings=$(sed '/^prefix=/d' "$pc")
  # The loader searches /usr/lib by itself.
  [[ $prefix != /usr ]] || settings=${settings/" -Wl,-rpath,\${libdir}"/}
  printf 'prefix=%s\n%s\n' "${prefix// /\\ }" "$settings" >"$pc"
done

as_root=()
for directory in "$target"/{bin,include,lib}; do
  until [[ -e $directory ]]; do directory=$(dirname "$directory"); done
  [[ -d $directory ]] || die "$directory is not a directory"
  [[ -w $directory ]] || as_root=(sudo)
done
if ((${#as_root[@]} > 0)); then
  command -v sudo >/dev/null || die "cannot write to $target; choose another PREFIX, such as ~/.local"
  say "using sudo, since $target is not writable"
fi

# Files are replaced and not overwritten, which would crash running programs.
"${as_root[@]}" mkdir -p "$target"
tar --create --directory="$scratch" bin include lib |
  "${as_root[@]}" tar --extract --directory="$target" --no-same-owner \
    --no-overwrite-dir --keep-directory-symlink
say "installed baton in $target"
