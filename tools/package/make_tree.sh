#!/usr/bin/env bash
# make_tree.sh OUT FILE...: puts each file in its place under a prefix, and
# writes the result as a tar archive that depends only on their contents.

set -euo pipefail
umask 022

out=$1
shift
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT

for file in "$@"; do
  name=${file##*/}
  case $name in
    baton) install -D -m 755 "$file" "$tree/bin/$name" ;;
    *.h) install -D -m 644 "$file" "$tree/include/${file#*/include/}" ;;
    *.pc) install -D -m 644 "$file" "$tree/lib/pkgconfig/$name" ;;
    *.cmake) install -D -m 644 "$file" "$tree/lib/cmake/baton/$name" ;;
    *) install -D -m 644 "$file" "$tree/lib/$name" ;;
  esac
  if [[ $name == *.so.* ]]; then ln -s "$name" "$tree/lib/${name%.so.*}.so"; fi
done

tar --create --file="$out" --directory="$tree" --sort=name \
  --owner=0 --group=0 --numeric-owner --mtime=2000-01-01T00:00Z bin include lib
