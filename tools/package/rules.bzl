"""Rules that turn a cc_library into the files of an installation."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

def _cc_archives_impl(ctx):
    return [DefaultInfo(files = depset([
        library.pic_static_library or library.static_library
        for linker_input in ctx.attr.library[CcInfo].linking_context.linker_inputs.to_list()
        if ctx.attr.transitive or linker_input.owner == ctx.attr.library.label
        for library in linker_input.libraries
    ]))]

cc_archives = rule(
    doc = "The static archives of a library and, if `transitive`, of all that it depends on.",
    implementation = _cc_archives_impl,
    attrs = {
        "library": attr.label(providers = [CcInfo]),
        "transitive": attr.bool(default = True),
    },
)

def _cc_headers_impl(ctx):
    return [DefaultInfo(files = depset([
        header
        for header in ctx.attr.library[CcInfo].compilation_context.headers.to_list()
        if header.is_source and header.path.startswith(ctx.attr.under + "/")
    ]))]

cc_headers = rule(
    doc = "The headers under a directory that a library's users can reach.",
    implementation = _cc_headers_impl,
    attrs = {
        "library": attr.label(providers = [CcInfo]),
        "under": attr.string(),
    },
)

def _expand_impl(ctx):
    ctx.actions.expand_template(
        template = ctx.file.template,
        output = ctx.outputs.out,
        substitutions = {"@" + key + "@": value for key, value in ctx.attr.values.items()},
    )

expand = rule(
    doc = "A template with each @KEY@ replaced.",
    implementation = _expand_impl,
    attrs = {
        "out": attr.output(),
        "template": attr.label(allow_single_file = True),
        "values": attr.string_dict(),
    },
)
