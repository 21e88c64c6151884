"""Compiles BPF programs into a libbpf skeleton."""

load("@rules_cc//cc:defs.bzl", "cc_library")

_COMMAND = """
PATH=$$PATH:/usr/sbin
for tool in clang bpftool; do
  command -v $$tool >/dev/null ||
    {{ echo "$$tool was not found (on Debian: apt-get install $$tool)" >&2; exit 1; }}
done
case $$(uname -m) in
  x86_64) arch=x86 ;;
  aarch64) arch=arm64 ;;
  *) arch=$$(uname -m) ;;
esac
clang --target=bpf -D__TARGET_ARCH_$$arch -O2 -g -fdebug-compilation-dir=. \
  -Wall -Wextra -Werror -Wno-unused-parameter \
  -I. -idirafter /usr/include/$$(uname -m)-linux-gnu -c $(location {src}) -o $@.full.o
# Linking drops DWARF and keeps BTF.
bpftool gen object $@.o $@.full.o
# The generated code is not held to this project's warnings.
{{ echo '#pragma GCC system_header'; bpftool gen skeleton $@.o name {name}; }} >$@
rm $@.o $@.full.o
"""

def bpf_skeleton(name, src, hdrs):
    """Makes a library that provides NAME.skel.h, which declares `struct NAME`.

    Args:
      name: the name of the library and of the skeleton.
      src: the *.bpf.c file.
      hdrs: the project's headers that it includes.
    """
    native.genrule(
        name = name + "_header",
        srcs = [src] + hdrs,
        outs = [name + ".skel.h"],
        cmd = _COMMAND.format(name = name, src = src),
    )
    cc_library(
        name = name,
        hdrs = [name + ".skel.h"],
        deps = ["@baton_system//:libbpf"],
    )
