"""Just enough of rules_cc to build baton on Bazel 9, which has no C++ rules.

registry.sh serves this in place of the real module, which takes a network. It
runs the g++ on PATH, and rejects the attributes that it does not know.
"""

CcInfo = provider("The parts of CcInfo that baton reads.", fields = ["compilation_context", "linking_context"])

def _compile(ctx):
    """Returns the target's objects, and the context for its dependants."""
    deps = [dep[CcInfo].compilation_context for dep in ctx.attr.deps if CcInfo in dep]
    roots = [ctx.label.workspace_root or ".", ctx.bin_dir.path + "/" + ctx.label.workspace_root]
    context = struct(
        headers = depset(
            ctx.files.hdrs + ctx.files.textual_hdrs + [f for f in ctx.files.srcs if f.extension == "h"],
            transitive = [dep.headers for dep in deps],
        ),
        flags = depset(
            ["-iquote" + root for root in roots] + ["-D" + define for define in ctx.attr.defines] +
            ["-isystem" + "/".join([roots[0], ctx.label.package, path]) for path in ctx.attr.includes],
            transitive = [dep.flags for dep in deps],
        ),
    )
    own = ctx.attr.copts + ["-D" + ctx.tokenize(define)[0] for define in ctx.attr.local_defines]
    objects = [source for source in ctx.files.srcs if source.extension == "o"]
    for source in [source for source in ctx.files.srcs if source.extension in ("c", "cc")]:
        objects.append(ctx.actions.declare_file("_objs/{}/{}.o".format(ctx.label.name, source.basename)))
        language = ctx.fragments.cpp.cxxopts if source.extension == "cc" else ["-xc"]
        _run(ctx, objects[-1], depset([source], transitive = [context.headers]), (
            ["g++", "-fPIC", "-DNDEBUG"] + context.flags.to_list() + ctx.fragments.cpp.copts +
            language + own + ["-c", source.path, "-o", objects[-1].path]
        ))
    return objects, context

def _run(ctx, output, inputs, command):
    ctx.actions.run_shell(
        outputs = [output],
        inputs = inputs,
        command = 'exec "$@"',
        arguments = command,
        use_default_shell_env = True,
    )

def _linker_inputs(ctx, own):
    deps = [dep[CcInfo].linking_context.linker_inputs for dep in ctx.attr.deps if CcInfo in dep]
    return depset(own, transitive = deps, order = "topological")

def _cc_library_impl(ctx):
    objects, context = _compile(ctx)
    archives = []
    if objects:
        archives.append(ctx.actions.declare_file("lib{}.a".format(ctx.label.name)))
        _run(ctx, archives[0], objects, ["ar", "rcsD"] + [f.path for f in archives + objects])
    own = struct(
        owner = ctx.label,
        libraries = tuple([struct(pic_static_library = a, alwayslink = ctx.attr.alwayslink) for a in archives]),
        flags = tuple(ctx.attr.linkopts),
    )
    return [
        DefaultInfo(files = depset(archives)),
        CcInfo(compilation_context = context, linking_context = struct(linker_inputs = _linker_inputs(ctx, [own]))),
    ]

def _cc_binary_impl(ctx):
    inputs, _ = _compile(ctx)
    output = ctx.actions.declare_file(ctx.label.name)
    command = ["g++", "-o", output.path] + [f.path for f in inputs] + (["-shared"] if ctx.attr.linkshared else [])
    linker_inputs = _linker_inputs(ctx, []).to_list()
    for library in [library for each in linker_inputs for library in each.libraries]:
        inputs.append(library.pic_static_library)
        whole = "-Wl,--whole-archive" if library.alwayslink else "-Wl,--no-whole-archive"
        command += [whole, inputs[-1].path, "-Wl,--no-whole-archive"]
    others = [dep for dep in ctx.attr.deps if CcInfo not in dep] + ctx.attr.additional_linker_inputs
    command += [ctx.expand_location(flag, others).replace("$$", "$") for flag in ctx.attr.linkopts]
    command += [flag for each in linker_inputs for flag in each.flags]
    _run(ctx, output, depset(inputs, transitive = [other[DefaultInfo].files for other in others]), command)
    return [DefaultInfo(executable = output)]

_COMMON = dict(
    {name: attr.label_list(allow_files = True) for name in ["deps", "hdrs", "srcs", "textual_hdrs"]},
    linkstatic = attr.bool(),
    **{name: attr.string_list() for name in ["copts", "defines", "includes", "linkopts", "local_defines"]}
)
_BINARY = dict(_COMMON, additional_linker_inputs = attr.label_list(allow_files = True), linkshared = attr.bool())

cc_library = rule(_cc_library_impl, attrs = dict(_COMMON, alwayslink = attr.bool()), fragments = ["cpp"])
cc_binary = rule(_cc_binary_impl, attrs = _BINARY, fragments = ["cpp"], executable = True)
cc_test = rule(_cc_binary_impl, attrs = _BINARY, fragments = ["cpp"], test = True)
