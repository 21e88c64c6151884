"""The C++ rules with baton's language level and warnings."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

_COPTS = [
    "-std=c++20",
    "-Wall",
    "-Wextra",
    "-Wno-missing-field-initializers",  # Designated initialisers omit fields.
    "-Wnon-virtual-dtor",
]

LIBRARY_COPTS = _COPTS + [
    "-fvisibility=hidden",
    "-fvisibility-inlines-hidden",
    "-fno-semantic-interposition",
]

TEST_COPTS = _COPTS + ["-O0", "-U_FORTIFY_SOURCE"]

# precompiled.bzl needs the C++ API that Bazel had built in, before Bzlmod.
_HAS_WORKSPACE = not str(Label("//:baton")).startswith("@@")

def _if_precompiling(values):
    return select({"//tools/bazel:precompile": values, "//conditions:default": []})

def _with_precompiled(header, applies, copts, deps):
    """The attributes `copts` and `deps`, with a header from BUILD.bazel if it applies."""
    if applies and _HAS_WORKSPACE:
        copts = copts + _if_precompiling(["-include", "tools/bazel/{}.h".format(header)])
        deps = deps + _if_precompiling(["//tools/bazel:" + header])
    return dict(copts = copts, deps = deps)

def baton_library(name, copts = [], deps = [], probes = False, **kwargs):
    """A cc_library whose symbols are hidden unless marked BATON_API.

    gold fails when it discards a section that holds a USDT probe, so with
    `probes` each file is one section.
    """
    applies = "srcs" in kwargs and not copts
    if probes:
        copts = copts + ["-fno-function-sections"]
    kwargs.update(_with_precompiled("precompiled_for_libraries", applies, LIBRARY_COPTS + copts, deps))
    cc_library(name = name, linkstatic = True, **kwargs)

def baton_binary(name, copts = [], **kwargs):
    """A cc_binary."""
    cc_binary(name = name, copts = _COPTS + copts, **kwargs)

def baton_test(name, copts = [], deps = [], size = "small", **kwargs):
    """A cc_test. It brings no main: depend on @baton_system//:gtest_main.

    The test's own sources are not optimised, which more than halves the time
    to compile them. The libraries under test are.
    """
    applies = "@baton_system//:gtest_main" in deps and not copts
    kwargs.update(_with_precompiled("precompiled_for_tests", applies, TEST_COPTS + copts, deps))
    cc_test(name = name, linkstatic = True, size = size, **kwargs)

def baton_c_test(name, size = "small", **kwargs):
    """A cc_test in C11."""
    copts = ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Wno-missing-field-initializers"]
    cc_test(name = name, copts = copts, linkstatic = True, size = size, **kwargs)
