"""Keeps Bazel from downloading rule sets that baton does not use.

Bazel appends declarations of these repositories to every WORKSPACE, and its
built-in tools load them. A repository that is declared first wins.
"""

def _forward(rules):
    return "".join([
        "def {0}(**kwargs):\n    native.{0}(**kwargs)\n".format(rule)
        for rule in rules
    ])

def _do_nothing(macros):
    return "".join(["def {}(**kwargs):\n    pass\n".format(macro) for macro in macros])

_STAND_INS = {
    "bazel_skylib": {
        "BUILD": "",
        "bzl_library.bzl": _do_nothing(["bzl_library"]),
    },
    "remote_coverage_tools": {
        "BUILD": "".join([
            "filegroup(name = '{}', visibility = ['//visibility:public'])\n".format(name)
            for name in ["coverage_report_generator", "lcov_merger"]
        ]),
    },
    "rules_cc": {
        "cc/BUILD": "",
        "cc/common/BUILD": "",
        "cc/common/cc_info.bzl": "load(':native.bzl', 'INFO')\nCcInfo = INFO\n",
        "cc/common/native.bzl": "INFO = CcInfo\n",
        "cc/defs.bzl": _forward([
            "cc_binary",
            "cc_import",
            "cc_library",
            "cc_test",
            "cc_toolchain",
            "cc_toolchain_suite",
        ]),
    },
    "rules_java": {
        "java/BUILD": "",
        "java/defs.bzl": _forward([
            "java_binary",
            "java_import",
            "java_library",
            "java_runtime",
            "java_test",
            "java_toolchain",
        ]),
    },
    "rules_python": {
        "python/BUILD": "",
        "python/defs.bzl": _forward(["py_binary", "py_library", "py_test"]),
    },
}

def _stand_in_impl(ctx):
    for path, content in ctx.attr.files.items():
        ctx.file(path, content, executable = False)

_stand_in = repository_rule(
    implementation = _stand_in_impl,
    attrs = {"files": attr.string_dict()},
)

def offline_repositories():
    """Declares a minimal stand-in for each repository Bazel would download."""
    for name, files in _STAND_INS.items():
        _stand_in(name = name, files = files)
