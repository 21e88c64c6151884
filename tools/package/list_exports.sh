#!/usr/bin/env bash
# list_exports.sh LIBRARY...: prints the symbols that each defines, in a form
# that is the same for every release of Abseil.

set -euo pipefail

echo "# Written by 'tools/dev exports'. Never remove a name from libbaton-c."
for library in "$@"; do
  printf '\n# %s\n' "${library##*/}"
  nm --dynamic --defined-only --demangle "$library" | cut -d' ' -f3- |
    sed -E 's/absl::(debian[0-9]+|lts_[0-9]+)::/absl::/g; s/\[abi:cxx11\]//g
            s/std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> > ?/std::string /g
            s/std::basic_string_view<char, std::char_traits<char> > ?/std::string_view /g
            s/ ([,)])/\1/g' |
    LC_ALL=C sort --unique
done
