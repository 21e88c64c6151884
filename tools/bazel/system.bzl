"""@baton_system: the libraries that baton takes from the distribution."""

def _library(package, modules = [], header = None, linkopts = []):
    """A library found by pkg-config `modules`, or else by its `header`."""
    return struct(package = package, modules = modules, header = header, linkopts = linkopts)

# What the runtime needs of Abseil. baton.pc requires the same modules.
ABSL_MODULES = ["absl_" + name for name in [
    "any_invocable",
    "btree",
    "cleanup",
    "flat_hash_map",
    "flat_hash_set",
    "function_ref",
    "inlined_vector",
    "span",
    "stacktrace",
    "status",
    "statusor",
    "str_format",
    "strings",
    "symbolize",
    "time",
]]

URCU_MODULES = ["liburcu-bp", "liburcu-cds"]

_LIBRARIES = {
    "absl": _library("libabsl-dev", ABSL_MODULES),
    "absl_flags": _library("libabsl-dev", ["absl_flags", "absl_flags_parse", "absl_flags_usage"]),
    "absl_synchronization": _library("libabsl-dev", ["absl_synchronization"]),
    "asio": _library("libboost-dev", header = "boost/asio.hpp"),
    "boost_fiber": _library(
        "libboost-fiber-dev",
        header = "boost/fiber/all.hpp",
        linkopts = ["-lboost_fiber", "-lboost_context"],
    ),
    "gc": _library("libgc-dev", ["bdw-gc"]),
    "gtest": _library("libgmock-dev", ["gmock"]),
    "gtest_main": _library("libgmock-dev", ["gmock_main"]),
    "http_parser": _library(
        "libhttp-parser-dev",
        header = "http_parser.h",
        linkopts = ["-lhttp_parser"],
    ),
    "httplib": _library("libcpp-httplib-dev", ["cpp-httplib"]),
    "jemalloc": _library("libjemalloc-dev", ["jemalloc"]),
    "json": _library("nlohmann-json3-dev", ["nlohmann_json"]),
    "libbpf": _library("libbpf-dev", ["libbpf"]),
    "libdw": _library("libdw-dev", ["libdw"]),
    "openssl": _library("libssl-dev", ["openssl"]),
    "python": _library("libpython3-dev", ["python3-embed"]),
    "relacy": _library("relacy-dev", header = "relacy/relacy.hpp"),
    "sdt": _library("systemtap-sdt-dev", header = "sys/sdt.h"),
    "seccomp": _library("libseccomp-dev", ["libseccomp"]),
    "sqlite": _library("libsqlite3-dev", ["sqlite3"]),
    "tbb": _library("libtbb-dev", ["tbb"]),
    "urcu": _library("liburcu-dev", URCU_MODULES),
    "zstd": _library("libzstd-dev", ["libzstd"]),
}

# A missing library fails in analysis, so only targets that need it fail.
_MISSING_BZL = """\
def _impl(ctx):
    fail(ctx.attr.message)

missing = rule(implementation = _impl, attrs = {"message": attr.string()})
"""

def _target(kind, **attrs):
    return "{}({})\n".format(kind, ", ".join([
        "{} = {}".format(key, repr(value))
        for key, value in attrs.items()
    ]))

def _missing(name, what, package):
    return _target(
        "missing",
        name = name,
        message = ("{} was not found. Install it (on Debian: apt-get install {}), " +
                   "then run `bazel shutdown`.").format(what, package),
    )

def _has_header(ctx, header):
    ctx.file("probe.cc", "#if !__has_include(<{}>)\n#error\n#endif\n".format(header))
    return ctx.execute([ctx.os.environ.get("CC", "gcc"), "-E", "probe.cc"]).return_code == 0

def _cc_library(ctx, name, flags):
    """A cc_library that stands for compiler and linker `flags`."""
    defines, includes, linkopts = [], [], []
    for flag in flags:
        if flag.startswith("-D"):
            defines.append(flag[2:])
        elif flag.startswith("-I"):
            # Bazel accepts only the compiler's own directories by absolute path.
            if not flag.startswith("-I/usr/include") or flag.startswith("-I/usr/include/python"):
                includes.append("{}/include{}".format(name, len(includes)))
                ctx.symlink(flag[2:], includes[-1])
        elif flag.startswith("-L"):
            linkopts += [flag, "-Wl,-rpath," + flag[2:]]
        elif flag.startswith(("-l", "-Wl,")):
            linkopts.append(flag)
    return "cc_library(name = {}, hdrs = glob({}), defines = {}, includes = {}, linkopts = {})\n".format(
        repr(name),
        [path + "/**" for path in includes],
        defines,
        includes,
        ["-pthread", "-Wl,--push-state,--as-needed"] + linkopts + ["-Wl,--pop-state"],
    )

def _find(ctx, name, library):
    if library.header:
        if not _has_header(ctx, library.header):
            return _missing(name, "<{}>".format(library.header), library.package)
        return _cc_library(ctx, name, library.linkopts)
    if not ctx.which("pkg-config"):
        return _missing(name, "pkg-config", "pkgconf")
    result = ctx.execute(["pkg-config", "--cflags", "--libs"] + library.modules)
    if result.return_code != 0:
        return _missing(name, "The pkg-config module " + library.modules[0], library.package)
    return _cc_library(ctx, name, result.stdout.strip().split(" "))

def _version(ctx, module):
    return ctx.execute(["pkg-config", "--modversion", module]).stdout.strip()

def _system_impl(ctx):
    build = [
        "load(':missing.bzl', 'missing')\n",
        _target("package", default_visibility = ["//visibility:public"]),
    ]
    for name, library in _LIBRARIES.items():
        if name in ctx.attr.overrides:
            build.append(_target("cc_library", name = name, deps = ctx.attr.overrides[name]))
        else:
            build.append(_find(ctx, name, library))
    ctx.file("missing.bzl", _MISSING_BZL, executable = False)
    ctx.file("BUILD.bazel", "".join(build), executable = False)
    ctx.file("versions.bzl", "ABSL_VERSION = {}\n".format(repr(_version(ctx, "absl_status"))))

_system = repository_rule(
    implementation = _system_impl,
    attrs = {"overrides": attr.string_list_dict()},
    environ = ["CC", "PKG_CONFIG_LIBDIR", "PKG_CONFIG_PATH"],
    local = True,
)

def baton_dependencies(**overrides):
    """Declares @baton_system. Call it from WORKSPACE.

    Args:
      **overrides: targets to use in place of a system library, such as
        `absl = ["@//third_party:absl"]` in a workspace that builds its own.
    """
    _system(name = "baton_system", overrides = overrides)
