"""Precompiles library headers, whose parsing is most of a compilation.

GCC uses NAME.h.gch in place of NAME.h if it was made with compatible flags.
Otherwise, and with Clang, NAME.h is read as usual.
"""

def _precompiled_header_impl(ctx):
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    output = ctx.actions.declare_file(ctx.label.name + ".h.gch")
    ctx.actions.write(header, "".join(["#include <{}>\n".format(h) for h in ctx.attr.headers]))

    deps = cc_common.merge_cc_infos(
        cc_infos = [dep[CcInfo] for dep in ctx.attr.deps],
    ).compilation_context
    toolchain = ctx.attr._cc_toolchain[cc_common.CcToolchainInfo]
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    action = dict(feature_configuration = features, action_name = "c++-compile")
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        source_file = header.path,
        output_file = output.path,
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts +
                             ctx.attr.copts + ["-xc++-header"],
        system_include_directories = deps.system_includes,
        preprocessor_defines = deps.defines,
        use_pic = True,
    )
    ctx.actions.run(
        executable = cc_common.get_tool_for_action(**action),
        arguments = cc_common.get_memory_inefficient_command_line(variables = variables, **action),
        inputs = depset([header], transitive = [deps.headers, toolchain.all_files]),
        outputs = [output],
        use_default_shell_env = True,
        mnemonic = "Precompile",
    )

    # The headers of `deps`, but not their libraries: a target links what it names.
    own = cc_common.create_compilation_context(headers = depset([header, output]))
    return [cc_common.merge_cc_infos(
        cc_infos = [CcInfo(compilation_context = context) for context in [own, deps]],
    )]

precompiled_header = rule(
    doc = "Provides NAME.h, which includes `headers` from `deps`, precompiled with `copts`.",
    implementation = _precompiled_header_impl,
    attrs = {
        "copts": attr.string_list(),
        "deps": attr.label_list(providers = [CcInfo]),
        "headers": attr.string_list(),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
)
