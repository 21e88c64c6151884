"""@baton_system: the libraries that baton takes from the distribution."""

def _library(package, modules = [], header = None, linkopts = [], use = ""):
    """A library that has pkg-config `modules` or a `header`, and perhaps `linkopts`.

    It counts as present if a program links with it. `use` is a statement for
    that program, which shows that the header and the library belong together.
    """
    return struct(package = package, modules = modules, header = header, linkopts = linkopts, use = use)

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
    "gc": _library("libgc-dev", ["bdw-gc"]),
    "grpc": _library("libgrpc++-dev libprotobuf-dev", ["grpc++", "protobuf"]),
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
    "thrift": _library(
        "libthrift-dev libevent-dev",
        ["thrift-nb"],
        # Debian's libthriftnb does not name the libevent that it calls.
        linkopts = ["-Wl,--no-as-needed", "-levent"],
    ),
    "urcu": _library("liburcu-dev", URCU_MODULES),
    "zstd": _library("libzstd-dev", ["libzstd"]),
}

# What `baton bench` compares baton with, if the machine has it. None of them
# becomes a shared library that the command needs: see tools/bench/peers.
_PEERS = {
    "asio": _LIBRARIES["asio"],
    "boost_fiber": _library(
        "libboost-fiber-dev",
        header = "boost/fiber/operations.hpp",
        linkopts = ["-l:libboost_fiber.a", "-l:libboost_context.a"],
        use = "boost::this_fiber::yield();",
    ),
    "tbb": _library(
        "libtbb-dev",
        ["tbb"],
        header = "oneapi/tbb/version.h",
        use = "TBB_runtime_version();",
    ),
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
        message = ("{} was not found, or does not link. Install it " +
                   "(on Debian: apt-get install {}), then run `bazel shutdown`.").format(what, package),
    )

def _links(ctx, library, flags):
    if library.use:
        source = "#include <{}>\n".format(library.header)
    elif library.header:
        source = "#if !__has_include(<{}>)\n#error\n#endif\n".format(library.header)
    else:
        source = ""
    ctx.file("probe.cc", source + "int main() {" + library.use + "}\n")
    compiler = ctx.os.environ.get("CC", "gcc")
    return ctx.execute([compiler, "probe.cc", "-o", "probe", "-pthread"] + flags + ["-lstdc++"]).return_code == 0

def _flags(ctx, library):
    """The flags with which a program links to `library`, or None."""
    flags = library.linkopts
    if library.modules:
        result = ctx.execute(["pkg-config", "--cflags", "--libs"] + library.modules)
        if result.return_code != 0:
            return None
        flags = [flag for flag in result.stdout.strip().split(" ") if flag] + flags
    return flags if _links(ctx, library, flags) else None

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
    return ("cc_library(name = {}, hdrs = glob({}, allow_empty = True), " +
            "defines = {}, includes = {}, linkopts = {})\n").format(
        repr(name),
        [path + "/**" for path in includes],
        defines,
        includes,
        ["-pthread", "-Wl,--push-state,--as-needed"] + linkopts + ["-Wl,--pop-state"],
    )

def _declare(ctx, libraries):
    """Writes a target for each library, and returns the names of those found."""
    build = [
        "load('@rules_cc//cc:defs.bzl', 'cc_library')\n",
        "load(':missing.bzl', 'missing')\n",
        _target("package", default_visibility = ["//visibility:public"]),
    ]
    found = []
    for name, library in libraries.items():
        flags = _flags(ctx, library)
        if flags != None:
            found.append(name)
            build.append(_cc_library(ctx, name, flags))
        elif library.modules and not ctx.which("pkg-config"):
            build.append(_missing(name, "pkg-config", "pkgconf"))
        else:
            what = library.modules[0] if library.modules else "<{}>".format(library.header)
            build.append(_missing(name, what, library.package))
    for name, targets in ctx.attr.overrides.items():
        build.append(_target("cc_library", name = name, deps = targets))
    ctx.file("missing.bzl", _MISSING_BZL, executable = False)
    ctx.file("BUILD.bazel", "".join(build), executable = False)
    return found

def _system_impl(ctx):
    for name in ctx.attr.overrides:
        if name not in _LIBRARIES:
            fail("baton uses no library called '{}'; it uses {}".format(name, ", ".join(_LIBRARIES.keys())))
    _declare(ctx, {name: library for name, library in _LIBRARIES.items() if name not in ctx.attr.overrides})
    version = ctx.execute(["pkg-config", "--modversion", "absl_status"]).stdout.strip()
    ctx.file("versions.bzl", "ABSL_VERSION = {}\n".format(repr(version)))

def _peers_impl(ctx):
    ctx.file("found.bzl", "FOUND = {}\n".format(_declare(ctx, _PEERS)))

_PROBING = dict(
    attrs = {"overrides": attr.string_list_dict()},
    environ = ["CC", "PKG_CONFIG_LIBDIR", "PKG_CONFIG_PATH"],
    local = True,
)

_system = repository_rule(implementation = _system_impl, **_PROBING)
_peers = repository_rule(implementation = _peers_impl, **_PROBING)

def baton_dependencies(**overrides):
    """Declares @baton_system and @baton_peers. Call it from WORKSPACE.

    Args:
      **overrides: targets to use in place of a system library, such as
        `absl = ["@//third_party:absl"]` in a workspace that builds its own.
    """
    _system(name = "baton_system", overrides = overrides)
    _peers(name = "baton_peers")
