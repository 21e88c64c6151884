"""Compiles the library's own sources, as they are or with a fault, for the checker."""

load("//tools/bazel:defs.bzl", "baton_library", "baton_test")

def _headers_of_impl(ctx):
    merged = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps])
    return [CcInfo(compilation_context = merged.compilation_context)]

headers_of = rule(
    doc = "The headers of `deps` without their objects, which use real atomics.",
    implementation = _headers_of_impl,
    attrs = {"deps": attr.label_list(providers = [CcInfo])},
)

def _source(name, src, edit, then):
    """Writes NAME.cc: the simulated kernel, `src` after `edit`, and `then`."""
    steps = ["echo '#include \"tests/model/kernel.h\"'"]
    if edit:
        steps.append("if sed -z '{}' $(location {}) | cmp -s - $(location {}); then ".format(edit, src, src) +
                     "echo '{}: the edit no longer matches {}' >&2; exit 1; fi".format(name, src))
    steps.append("sed -z '{}' $(location {})".format(edit, src))
    if then:
        steps.append("cat $(location {})".format(then))
    native.genrule(
        name = name + "_source",
        srcs = [src] + ([then] if then else []),
        outs = [name + ".cc"],
        cmd = "({}) >$@".format("; ".join(steps)),
    )
    return name + ".cc"

def simulated(name, src, edit = ""):
    """A source file of the library, on the checker's atomics and futex."""
    baton_library(
        name = name,
        srcs = [_source(name, src, edit, None)],
        copts = ["-O1"],
        deps = [":checker"],
        alwayslink = True,
    )

def mutant(name, src, edit, fails, used_by = None, deps = []):
    """A test that a model notices a planted fault.

    Args:
      name: the test's name.
      src: the file to plant it in.
      edit: a sed script, applied to the file as a whole.
      fails: the model that must fail.
      used_by: if `src` is a header, the source file to compile after it.
      deps: what else that model needs.
    """
    baton_test(
        name = name,
        srcs = [_source(name, src, edit, used_by)],
        args = ["--mutant=" + fails],
        tags = ["manual", "slow"],  # Run by `tools/dev test-slow`.
        deps = deps + [
            ":checker",
            ":main",
        ],
    )

def spin_mutant(name):
    """A test that Spin finds a fault once scheduler.pml has NAME defined."""
    native.sh_test(
        name = "spin_{}_test".format(name),
        size = "medium",
        srcs = ["spin_test.sh"],
        args = ["$(location scheduler.pml)", name.upper()],
        data = ["scheduler.pml"],
        tags = ["manual", "slow"],  # Run by `tools/dev test-slow`.
    )
