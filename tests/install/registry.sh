#!/usr/bin/env bash
# registry.sh INSTALL_BASE MAJOR DIR: writes to DIR a module registry with what
# that Bazel asks for, so that Bzlmod can be tested without a network.
#
# `platforms` comes with Bazel. `rules_cc` forwards to Bazel's own C++ rules, or
# from Bazel 9, which has none, is minimal_cc.bzl. The rest are empty, but for
# the names that Bazel's built-in tools load.

set -euo pipefail

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
install_base=$(realpath "$1")
major=$2
mkdir -p "$3"
cd "$3"

# write FILE LINE...: under source/, in a package.
write() {
  mkdir -p "source/${1%/*}"
  touch "source/${1%/*}/BUILD"
  printf '%s\n' "${@:2}" >>"source/$1"
}

# forward FILE TARGET MACRO...: each macro calls native.TARGET, or native.MACRO.
forward() {
  local macro
  for macro in "${@:3}"; do
    if [[ $2 == same ]]; then
      write "$1" "def $macro(**kwargs): native.$macro(**kwargs)"
    else
      write "$1" "def $macro(name, **kwargs): native.$2(name = name)"
    fi
  done
}

echo "{\"module_base_path\": \"$PWD/source\"}" >bazel_registry.json
mkdir source
cp -r "$install_base/platforms" source
chmod -R u+w source

{
  echo platforms 0.0.7  # For Bazel 7's built-in local_config_platform.
  sed -nE 's/^bazel_dep\(name = "([^"]+)", version = "([^"]+)".*/\1 \2/p' \
    "$install_base/embedded_tools/MODULE.bazel" "$here/../../MODULE.bazel"
} | while read -r name version; do
  mkdir -p "modules/$name/$version" "source/$name"
  echo "{\"type\": \"local_path\", \"path\": \"$name\"}" >"modules/$name/$version/source.json"
  echo "module(name = '$name', version = '$version')" |
    tee "source/$name/MODULE.bazel" >"modules/$name/$version/MODULE.bazel"
done

echo "bazel_dep(name = 'rules_license', version = '$(basename modules/rules_license/*)')
use_repo(use_extension('//host:extension.bzl', 'host_platform'), 'host_platform')" |
  tee -a source/platforms/MODULE.bazel modules/platforms/*/MODULE.bazel >/dev/null

write rules_license/rules/license.bzl \
  'def license(name, **kwargs): native.filegroup(name = name, applicable_licenses = [])'
write rules_java/java/extensions.bzl 'def _none(ctx): pass' 'toolchains = module_extension(_none)'
forward rules_java/java/defs.bzl filegroup java_binary java_import java_library java_test
forward rules_python/python/defs.bzl filegroup py_binary py_library py_test
forward rules_shell/shell/sh_binary.bzl filegroup sh_binary

if ((major < 9)); then
  forward rules_cc/cc/defs.bzl same cc_binary cc_library cc_test cc_toolchain cc_toolchain_suite
  write rules_cc/cc/common/native.bzl 'INFO = CcInfo'
  write rules_cc/cc/common/cc_info.bzl "load(':native.bzl', 'INFO')" 'CcInfo = INFO'
else
  write rules_cc/cc/defs.bzl "$(<"$here/minimal_cc.bzl")"
  write rules_cc/cc/cc_library.bzl "load(':defs.bzl', _rule = 'cc_library')" 'cc_library = _rule'
  write rules_cc/cc/common/cc_info.bzl "load('//cc:defs.bzl', _info = 'CcInfo')" 'CcInfo = _info'
fi
