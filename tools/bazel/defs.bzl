"""The C++ rules with baton's language level and warnings."""

_COPTS = [
    "-std=c++20",
    "-Wall",
    "-Wextra",
    "-Wno-missing-field-initializers",  # Designated initialisers omit fields.
    "-Wnon-virtual-dtor",
]

def baton_library(name, copts = [], probes = False, **kwargs):
    """A cc_library whose symbols are hidden unless marked BATON_API.

    gold fails when it discards a section that holds a USDT probe, so with
    `probes` each file is one section.
    """
    if probes:
        copts = copts + ["-fno-function-sections"]
    native.cc_library(
        name = name,
        copts = _COPTS + [
            "-fvisibility=hidden",
            "-fvisibility-inlines-hidden",
            "-fno-semantic-interposition",
        ] + copts,
        linkstatic = True,
        **kwargs
    )

def baton_binary(name, copts = [], **kwargs):
    """A cc_binary."""
    native.cc_binary(name = name, copts = _COPTS + copts, **kwargs)

def baton_test(name, copts = [], size = "small", **kwargs):
    """A cc_test. It brings no main: depend on @baton_system//:gtest_main.

    The test's own sources are not optimised, which more than halves the time
    to compile them. The libraries under test are.
    """
    native.cc_test(
        name = name,
        copts = _COPTS + ["-O0", "-U_FORTIFY_SOURCE"] + copts,
        linkstatic = True,
        size = size,
        **kwargs
    )
